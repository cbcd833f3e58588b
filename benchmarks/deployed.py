"""How busy an audit keeps a slow service's connections, and its speed beside bare onnxruntime.

python benchmarks/deployed.py [service] [onnx]
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
from common import cifar, print_row
from timing import ROOT, run_command, seconds

import cert_lightning as cl

sys.path.append(str(ROOT / "tests"))
from service import Service, decoded

LATENCY, FAULTS, CONNECTIONS = 0.1, 0.02, 16


def service(network: torch.nn.Module) -> None:
    inputs, options = cifar(network, 32), {"budget": 250, "referee_samples": 20}
    server = Service(
        torch.no_grad()(lambda body: network(decoded(body))[0].tolist()),
        lambda _: (503, {}, "") if random.random() < FAULTS else None,
        LATENCY,
    )
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
    process.start()
    try:
        start = time.perf_counter()
        remote = cl.evaluate(cl.targets.HTTP(server.url, concurrency=CONNECTIONS), *inputs, **options)
        elapsed = time.perf_counter() - start
    finally:
        process.kill()
    requests = sum(record.queries + record.overhead + record.retries for record in remote)
    busy = requests * LATENCY / CONNECTIONS / elapsed
    local = cl.evaluate(lambda batch: network(batch), *inputs, **options, batch_size=1)
    same = sum(
        (a.status, a.queries, a.distance) == (b.status, b.queries, b.distance)
        for a, b in zip(remote, local, strict=True)
    )
    print_row("Requests", "Retries", "Connections busy", "Records as from the local model")
    print_row(requests, sum(record.retries for record in remote), f"{busy:.0%}", f"{same} of {len(local)}")


def onnx(network: torch.nn.Module, folder: Path) -> None:
    images, labels = cifar(network, 32)
    path = folder / "model.onnx"
    torch.onnx.export(network, (images[:2],), path, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
    target = cl.load(path)

    def bare_rate(size: int) -> float:
        batch = {"x": images[:size].numpy()}
        return 2000 // size * size / seconds(lambda: [target.session.run(None, batch) for _ in range(2000 // size)])

    bare = max(map(bare_rate, (4, 8, 16, 32)))
    print_row("Through", "Rows/s", "Of bare onnxruntime")
    start = time.perf_counter()
    records = cl.evaluate(target, images, labels, budget=700)
    rate = sum(record.queries + record.overhead for record in records) / (time.perf_counter() - start)
    print_row("Python", f"{rate:.0f}", f"{rate / bare:.0%}")
    flags = ["--model.target", path, "--model.budget=700", "--data.limit=64", "--run_dir", folder / "run"]
    elapsed = run_command("attack", "--config=configs/attack/cifar10.yaml", *flags)
    rate = sum(record.queries + record.overhead for record in cl.read_records(folder / "run", whole=False)) / elapsed
    print_row("command", f"{rate:.0f}", f"{rate / bare:.0%}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = sys.argv[1:] or ["service", "onnx"]
    if "service" in parts:
        service(cl.load("cifar10-resnet20"))
    if "onnx" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            onnx(cl.load("cifar10-resnet20"), Path(scratch))
