"""Keeps a pool of jobs alive and packs their requests into the model's batches."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic

import torch
from torch import Tensor

from cert_lightning.query.attack import Result
from cert_lightning.query.batch_size import BatchSize

BATCH_BYTES = 2**25


@dataclass(eq=False)
class Request:
    """Rows for the model. The scheduler fills in the rest before the job resumes."""

    inputs: Tensor
    alone: bool = False  # each row gets a call of its own
    outputs: list[Tensor] = field(default_factory=list)
    answered: int = 0
    seen: int = 0  # rows that reached the model, those of a failed batch included
    error: Exception | None = None


Job = Generator[Request, None, Result]
Part = tuple[Request, Tensor]


class Scheduler(Generic[Result]):
    """Starts a job only when the others cannot fill a batch, so the pool is as small as it can be."""

    def __init__(self, model: Callable[[Tensor], Tensor], batch_size: BatchSize) -> None:
        self.model, self.batch_size = model, batch_size
        self.waiting: deque[tuple[Job[Result], Request]] = deque()

    def run(self, jobs: Iterable[Job[Result]]) -> Iterator[Result]:
        """Each job's result, as soon as it ends."""
        for job in jobs:
            yield from self._resume(job)
            while self._can_fill_a_batch():
                yield from self._step()
        while self.waiting:
            yield from self._step()

    def _resume(self, job: Job[Result]) -> Iterator[Result]:
        try:
            with torch.inference_mode(False), torch.no_grad():  # one job's grad mode never reaches another
                self.waiting.append((job, next(job)))
        except StopIteration as end:
            yield end.value

    def _can_fill_a_batch(self) -> bool:
        rows = sum(len(request.inputs) - request.answered for _, request in self.waiting)
        return rows > 0 and rows >= self._capacity()

    def _capacity(self) -> int:
        oldest = self.waiting[0][1]
        fitting = BATCH_BYTES * len(oldest.inputs) // oldest.inputs.nbytes
        return 1 if oldest.alone else min(self.batch_size.rows, max(1, fitting))

    def _step(self) -> Iterator[Result]:
        self._answer(self._next_batch())
        pool, self.waiting = self.waiting, deque()
        ready = []
        for job, request in pool:
            if request.error is not None or request.answered == len(request.inputs):
                ready.append(job)
            else:
                self.waiting.append((job, request))
        for job in ready:
            yield from self._resume(job)

    def _next_batch(self) -> list[Part]:
        """The oldest rows, all of one shape: nothing is ever padded."""
        oldest = self.waiting[0][1]
        room, shape, parts = self._capacity(), oldest.inputs.shape[1:], []
        for _, request in self.waiting:
            if room and request.inputs.shape[1:] == shape and request.alone == oldest.alone:
                parts.append((request, request.inputs[request.answered : request.answered + room]))
                room -= len(parts[-1][1])
        return parts

    def _answer(self, parts: list[Part]) -> None:
        sizes = [len(rows) for _, rows in parts]
        for request, rows in parts:
            request.seen += len(rows)
        batch = torch.cat([rows for _, rows in parts])  # always a copy, so the model may change it
        start = time.perf_counter()
        try:
            outputs = self.model(batch)
        except Exception as error:
            self._recover(parts, error)
            return
        self.batch_size.observe(len(batch), (time.perf_counter() - start) / batch[0].numel())  # clips differ in length
        for (request, _), answer in zip(parts, outputs.split(sizes), strict=True):
            request.outputs.append(answer)
            request.answered += len(answer)

    def _recover(self, parts: list[Part], error: Exception) -> None:
        """Leave the rows for smaller batches, or find whose rows the model fails on."""
        rows = sum(len(rows) for _, rows in parts)
        if isinstance(error, torch.OutOfMemoryError | MemoryError) and rows > 1:
            self.batch_size.back_off(rows)
        elif len(parts) == 1:
            parts[0][0].error = error
        else:
            for part in parts:
                self._answer([part])
