"""A model that costs nothing, and a simulated device. They use only what every release since 0.3.0 has."""

import contextlib
import json
import struct
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import filelock
import torch
from torch import Tensor, nn

import cert_lightning as cl

CALL_SECONDS = 1e-3
BOOKING = struct.Struct("ddi")  # a call's start, end and rows


class SpentError(BaseException):
    """Not an Exception, so that no attack can catch it."""


class FreeModel(nn.Module):
    """A plane through 8 by 8 of the pixels, a little way from grey. It counts its rows, and its time."""

    def __init__(self, most_rows: float = torch.inf) -> None:
        super().__init__()
        normal = torch.randn(192, generator=torch.Generator().manual_seed(0))
        self.weights = nn.Parameter(torch.outer(normal / normal.norm(), torch.tensor([-1.0, 1] + [0] * 8)), False)
        self.register_buffer("bias", torch.tensor([0.15, -0.15] + [-9] * 8) - self.weights.sum(0) / 2)
        self.most_rows, self.rows, self.seconds = most_rows, 0, 0.0
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        if self.rows >= self.most_rows:
            raise SpentError
        start, step = time.process_time(), images.shape[-1] // 8
        scores = torch.addmm(self.bias, images[:, :, ::step, ::step].flatten(1), self.weights)
        self.rows, self.seconds = self.rows + len(images), self.seconds + time.process_time() - start
        return scores


class SimulatedDevice(cl.targets.Target):
    """Works through its calls in order, for all processes, while each caller sleeps. `log` is its queue."""

    concurrency = 2

    def __init__(self, row_seconds: float, log: str) -> None:
        self.row_seconds, self.log, self.model = row_seconds, Path(log), FreeModel()
        self.lock = filelock.FileLock(f"{log}.lock", poll_interval=1e-4)

    def predict(self, batch: Tensor) -> Tensor:
        with self.lock, self.log.open("r+b") as file:
            file.seek(-BOOKING.size, 2)
            start = max(time.monotonic(), BOOKING.unpack(file.read())[1])
            end = start + CALL_SECONDS + len(batch) * self.row_seconds
            file.write(BOOKING.pack(start, end, len(batch)))
        scores = self.model(batch)
        time.sleep(max(0, end - time.monotonic()))
        return scores


def greyish(count: int, side: int) -> Tensor:
    return (128 + 5 * torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(1))).round() / 255


def microseconds_a_row(run: Callable[[FreeModel, Tensor], object], side: int, inputs: int, rows: float) -> float:
    """The process's time, less the model's. A short run comes first, to warm up."""
    for model, images in ((FreeModel(100), greyish(1, side)), (FreeModel(rows), greyish(inputs, side))):
        start = time.process_time()
        with contextlib.suppress(SpentError):
            run(model, images)
    return 1e6 * (time.process_time() - start - model.seconds) / model.rows


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:  # an attack's name and settings, the side, the inputs and the budget
        name, settings, side, inputs, budget = json.loads(line)
        run = partial(cl.evaluate, attack=getattr(cl.attacks, name)(**settings), budget=budget)
        print(microseconds_a_row(run, side, inputs, torch.inf), flush=True)
