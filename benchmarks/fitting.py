"""A fit on a user's folder: its speed, its memory, and what is left of it after kills.

python benchmarks/fitting.py [throughput | memory | kills] ...
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import psutil
import pytorch_lightning as pl
import torch
from common import print_row
from PIL import Image
from timing import ROOT
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from cert_lightning.cli.lightning import Fit
from cert_lightning.data import CIFAR10, SamplePhotos
from cert_lightning.training import fitting

FULL_SIZE = (4032, 3024)
STEPS, WARM_UP, BATCH = 14, 2, 16
FINETUNE = ["--config=configs/fit/finetune.yaml", "--trainer.enable_progress_bar=false", "--data.workers=1"]
FINETUNE += ["--trainer.enable_model_summary=false", "--trainer.accelerator=cpu"]
SMALL = [*FINETUNE, "--model.weights=cifar10-resnet20"]


class Stopwatch(pl.Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *_: object) -> None:
        self.ends.append(time.perf_counter())


def jpeg_folder(root: Path, count: int, size: tuple[int, int] = FULL_SIZE) -> Path:
    """Links to four enlarged photos, one a class, with grain that brings them to a camera's file size."""
    for label, example in enumerate(SamplePhotos().chosen()):
        pixels = np.asarray(Image.open(example.source).convert("RGB").resize(size))
        grain = np.random.default_rng(label).normal(0, 5, (*pixels.shape[:2], 1))
        (folder := root / example.id).mkdir(parents=True)
        Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(folder / "0.jpg", quality=90)
        for index in range(1, count // 4):
            os.link(folder / "0.jpg", folder / f"{index}.jpg")
    return root


def throughput(scratch: Path) -> None:
    """ResNet-18 at 224 pixels, on one thread with one worker."""
    root, watch = jpeg_folder(scratch / "photos", 24 * BATCH), Stopwatch()
    flags = [f"--data.batch_size={BATCH}", f"--trainer.max_steps={STEPS}", "--trainer.limit_val_batches=0"]
    command = Fit([*FINETUNE, *flags, f"--data.root={root}", f"--run_dir={scratch / 'run'}"])
    command.trainer.callbacks.insert(0, watch)
    fitting.fit(command.trainer, learner := command.model, command.datamodule, command.folder)
    learner.network.train().to(memory_format=torch.channels_last)
    steps = [transforms.RandomResizedCrop(224, (0.5, 1)), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    usual = DataLoader(datasets.ImageFolder(root, transforms.Compose(steps)), BATCH, shuffle=True, num_workers=1)
    ready = repeat((torch.rand(BATCH, 3, 224, 224), torch.arange(BATCH) % 4))
    watches = {"fit": watch}
    for name, batches in {"Bare loop, one ready batch": ready, "Bare loop, torchvision's loader": usual}.items():
        watches[name], optimizer = Stopwatch(), learner.optimization.optimizer(learner.parameters())
        for batch in islice(batches, STEPS):
            optimizer.zero_grad()
            learner.loss(*batch).backward()
            optimizer.step()
            watches[name].on_train_batch_end()
    rates = {name: (STEPS - WARM_UP) * BATCH / (it.ends[-1] - it.ends[WARM_UP - 1]) for name, it in watches.items()}
    print(f"Files of {np.mean([path.stat().st_size for path in root.glob('*/0.jpg')]) / 1e6:.1f} MB")
    print_row("Loop", "Images/s", "fit, as a share of it")
    for name, rate in rates.items():
        print_row(name, f"{rate:.1f}", f"{rates['fit'] / rate:.0%}")


def memory(scratch: Path) -> None:
    """The peak over one epoch, of the process and its workers together, with shared pages counted once."""
    print_row("Files", "Size", "MB")
    for count, size in [(100, FULL_SIZE), (600, FULL_SIZE), (600, (64, 48)), (12_000, (64, 48))]:
        root = jpeg_folder(scratch / f"{count}-{size[0]}", count, size)
        flags = ["--model.weights=null", "--model.architecture=resnet8", "--data.size=16", "--trainer.max_epochs=1"]
        process, peak = start(*FINETUNE, *flags, f"--data.root={root}", f"--run_dir={root}-run"), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [main := psutil.Process(process.pid), *main.children()]
                sizes = [each.memory_full_info() for each in family]
                peak = max(peak, sizes[0].rss + sum(each.uss for each in sizes[1:]))
            time.sleep(0.5)
        assert process.returncode == 0
        print_row(count, "{} x {}".format(*size), f"{peak / 1e6:.0f}")


def kills(scratch: Path) -> None:
    """Each start is ended at a random moment, and its folder is then moved, until one finishes."""
    for example in CIFAR10(limit=200).chosen():
        (path := scratch / "photos" / str(example.label) / f"{example.id}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(example.source)
    ways = [(send, number) for number in (signal.SIGKILL, signal.SIGTERM) for send in (os.kill, os.killpg)]
    ways += [(os.killpg, signal.SIGINT)]
    print_row("Processes", "Kills", "Their exit statuses", "Largest difference in a weight")
    for count in (1, 2):
        flags = [*SMALL, "--config=configs/fit/overlays/noise.yaml", f"--data.root={scratch / 'photos'}"]
        flags += ["--data.batch_size=8", "--trainer.max_epochs=8", f"--trainer.devices={count}"]
        whole, run, statuses = scratch / f"whole-{count}", scratch / f"run-{count}", []
        process = start(*flags, f"--run_dir={whole}")
        began = wait_for_training(process, count)
        assert process.wait() == 0
        duration = time.monotonic() - began
        while not statuses or statuses[-1]:
            process, (send, number) = start(*flags, f"--run_dir={run}"), ways[len(statuses) % len(ways)]
            wait_for_training(process, count)
            with suppress(subprocess.TimeoutExpired):
                process.wait(random.uniform(0, duration / 3))
            with suppress(ProcessLookupError):
                send(process.pid, number)
                process.wait()
                os.killpg(process.pid, signal.SIGKILL)  # its other processes would take some seconds to notice
            statuses.append(process.wait())
            run = run.rename(scratch / f"run-{count}-{len(statuses)}")
        states = [
            [torch.load(folder / name, weights_only=True)["state_dict"] for folder in (whole, run)]
            for name in ("best.ckpt", "last.ckpt")
        ]
        difference = max(float((one[key] - other[key]).abs().max()) for one, other in states for key in one)
        print_row(count, len(statuses) - 1, " ".join(map(str, statuses[:-1])), difference)


def start(*flags: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "cert_lightning", "fit", *flags]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, start_new_session=True)


def wait_for_training(process: subprocess.Popen, count: int) -> float:
    """Until it has started the other processes, and a worker."""
    while process.poll() is None and len(psutil.Process(process.pid).children()) < count:
        time.sleep(0.05)
    assert not process.poll(), "the fit did not resume"
    return time.monotonic()


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in sys.argv[1:] or ["throughput", "memory", "kills"]:
        with tempfile.TemporaryDirectory() as folder:
            {"throughput": throughput, "memory": memory, "kills": kills}[name](Path(folder))
