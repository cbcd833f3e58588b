"""Clocks for the speed benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL

import torch
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parent.parent


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_throughput(model: nn.Module, example: Tensor) -> float:
    """Rows a CPU second at the best batch size, each size run for a second on a ready batch."""
    rates = []
    with torch.inference_mode():
        for size in (4, 8, 16) if example.numel() > 10_000 else (16, 32, 64):
            batch, calls = example.expand(size, *example.shape).clone(), 0
            model(batch)
            start = time.process_time()
            while time.process_time() - start < 1:
                model(batch)
                calls += 1
            rates.append(calls * size / (time.process_time() - start))
    return max(rates)


def run_command(*arguments: object) -> float:
    """The seconds from start to exit."""
    command, environment = [sys.executable, "-m", "cert_lightning", *map(str, arguments)], {"OMP_NUM_THREADS": "1"}
    return seconds(lambda: subprocess.run(command, cwd=ROOT, env=os.environ | environment, stdout=DEVNULL, check=True))
