"""An attack's throughput as a share of the bare model's best, and its memory against the number of inputs.

python benchmarks/speed.py [cifar] [imagenet] [memory] [baselines]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from baselines import attacks
from common import IMAGENET_TARGET, cifar, imagenet, print_row, third_party, third_party_weights
from torch import Tensor, nn

import cert_lightning as cl
from cert_lightning.models.acceleration import accelerated

CIFAR_FLAGS = ["--config", "configs/attack/cifar10.yaml", "--model.architecture", "resnet20"]
CIFAR_FLAGS += ["--model.target", str(third_party_weights(20))]
IMAGENET_FLAGS = ["--config", "configs/attack/imagenet.yaml"]


def best_throughput(model: nn.Module, image: Tensor) -> float:
    """Rows a second at the best batch size, each size run for 1.5 s on a ready batch."""
    rates = []
    with torch.inference_mode():
        for size in (2, 4, 8, 16) if image.numel() > 10_000 else (8, 16, 32, 64, 128):
            batch, calls = image.expand(size, *image.shape).clone(), 0
            model(batch)
            start = time.perf_counter()
            while time.perf_counter() - start < 1.5:
                model(batch)
                calls += 1
            rates.append(calls * size / (time.perf_counter() - start))
    return max(rates)


def run_command(*flags: object) -> tuple[int, float, float]:
    """The rows that the model saw, the seconds from start to exit, and the peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "cert_lightning", "attack", *map(str, flags), "--run_dir", folder]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, **quiet)
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        summary = json.loads((Path(folder) / "summary.json").read_text())
    return summary["total_queries"] + summary["total_overhead"], seconds, usage.ru_maxrss / 1024


def throughput(name: str, model: nn.Module, inputs: tuple[Tensor, Tensor], flags: list[str], limit: int) -> None:
    for search in ("guided", "paper"):
        plain, folded = (best_throughput(bare, inputs[0][0]) for bare in (model, accelerated(model)))
        start = time.perf_counter()
        records = cl.evaluate(model, *inputs, attack=cl.attacks.Certifiable(search=search), budget=1000)
        python = sum(record.queries + record.overhead for record in records) / (time.perf_counter() - start)
        rows, seconds, _ = run_command(*flags, "--model.attack.search", search, "--data.limit", limit)
        for way, count, rate in [("Python", len(records), python), ("command", limit, rows / seconds)]:
            print_row(name, search, way, count, f"{rate:,.0f}", f"{rate / plain:.0%}", f"{rate / folded:.0%}")


def baselines() -> None:
    """Radii so small that no attack ends early. Memory is taken at ImageNet's size, against a trivial model."""
    model = third_party()
    inputs, large = cifar(model, 100), torch.rand(4, 3, 224, 224)
    print_row("Attack", "Norm", "Queries/s", "Of the plain model", "Of the folded model", "Peak MB at 224 pixels")
    plain, folded = (best_throughput(bare, inputs[0][0]) for bare in (model, accelerated(model)))
    chosen = {type(attack): attack for attack in attacks({"linf": 1e-4, "l2": 1e-3})}
    for attack in [*chosen.values(), cl.attacks.Square(1e-4), cl.attacks.PointWise(), cl.attacks.SparseEvo()]:
        start = time.perf_counter()
        records = cl.evaluate(model, *inputs, attack=attack, budget=150)
        rate = sum(record.queries + record.overhead for record in records) / (time.perf_counter() - start)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        cl.evaluate(lambda images: images[:, 0, 0, :10], large, attack=attack, budget=300)
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
        print_row(
            type(attack).__name__,
            attack.norm,
            f"{rate:,.0f}",
            f"{rate / plain:.0%}",
            f"{rate / folded:.0%}",
            f"{peak:,.0f}",
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = sys.argv[1:] or ["cifar", "imagenet", "memory", "baselines"]
    print_row("Model", "Search", "Through", "Inputs", "Queries/s", "Of the plain model", "Of the folded model")
    if "cifar" in parts:
        throughput("CIFAR ResNet-20", third_party(), cifar(third_party(), 100), CIFAR_FLAGS, limit=300)
    if "imagenet" in parts:
        target = cl.load(IMAGENET_TARGET)
        throughput("ImageNet ResNet-18", target, imagenet(target, 3), IMAGENET_FLAGS, limit=8)
    if "memory" in parts:
        print_row("Inputs", "Peak memory, MB", "Seconds")
        for limit in (200, 2000):
            _, seconds, peak = run_command(
                *CIFAR_FLAGS, "--model.budget=60", "--model.referee_samples=0", f"--data.limit={limit}"
            )
            print_row(limit, f"{peak:,.0f}", f"{seconds:.0f}")
    if "baselines" in parts:
        baselines()
