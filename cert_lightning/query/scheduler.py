"""Keeps a pool of jobs alive, packs their requests into batches, and keeps the target's share of those in flight."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from cert_lightning.query.connection import Connection
from cert_lightning.targets.base import Fault, Reply

WAITING_BATCHES = 3  # for each in flight
TRIES_ALONE = 2  # that a request's rows get after a batch that they were in has failed

Result = TypeVar("Result")


@dataclass(eq=False)
class Request:
    """Rows for the model. The scheduler fills in the rest before the job resumes."""

    inputs: Tensor
    alone: bool = False  # each row gets a call of its own
    outputs: dict[int, Tensor] = field(default_factory=dict)  # by offset, since batches may return in any order
    answered: int = 0
    seen: int = 0  # rows that reached the model, those of a failed call included
    retries: int = 0
    in_flight: int = 0
    error: Exception | None = None

    def count(self, rows: int, reply: Reply) -> None:
        self.seen += rows * reply.calls
        self.retries += rows * reply.retries

    def result(self) -> Tensor:
        if self.error is not None:
            raise self.error
        return (
            self.outputs[0] if len(self.outputs) == 1 else torch.cat([self.outputs[at] for at in sorted(self.outputs)])
        )


Job = Generator[Request, None, Result]


class Part(NamedTuple):
    job: Job[Any]
    request: Request
    offset: int
    rows: Tensor
    failures: int = 0  # after one, it shares no batch


class Scheduler(Generic[Result]):
    """Starts a job only when the others cannot fill a batch, so the pool is as small as it can be."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.concurrency = connection, connection.target.concurrency
        self.queue: deque[Part] = deque()
        self.queued_rows = 0
        self.in_flight: dict[Future[Reply], list[Part]] = {}

    def run(self, jobs: Iterable[Job[Result] | None]) -> Iterator[Result]:
        """Each job's result, as soon as it ends. None among the jobs holds the next back for a while."""
        jobs = iter(jobs)
        while True:
            while not self._has_enough() and (job := next(jobs, None)):
                yield from self._resume(job)
            self._fill()
            if not self.in_flight:
                return
            done = list(self.in_flight) if self.concurrency == 1 else wait(self.in_flight, None, FIRST_COMPLETED).done
            ready = [job for future in done for job in self._receive(self.in_flight.pop(future), future.result())]
            if self.concurrency > 1:  # the target need not wait while the jobs work
                self._fill()
            for job in ready:
                yield from self._resume(job)

    def _fill(self) -> None:
        while self.queue and len(self.in_flight) < self.concurrency:
            self._send(self._next_batch())

    def _resume(self, job: Job[Result]) -> Iterator[Result]:
        try:
            with torch.inference_mode(False), torch.no_grad():  # one job's grad mode never reaches another
                request = next(job)
            self.queue.append(Part(job, request, 0, request.inputs))
            self.queued_rows += len(request.inputs)
        except StopIteration as end:
            yield end.value

    def _has_enough(self) -> bool:
        """With batches in flight more jobs run side by side, so that the last few do not leave the target idle."""
        batches = 1 if self.concurrency == 1 else WAITING_BATCHES * self.concurrency
        return bool(self.queue) and self.queued_rows >= batches * self._capacity()

    def _capacity(self) -> int:
        oldest = self.queue[0]
        return 1 if oldest.request.alone else self.connection.batch_size.rows_like(oldest.rows)

    def _next_batch(self) -> list[Part]:
        """The oldest rows, all of one shape: nothing is ever padded."""
        oldest, room, batch, passed_over = self.queue[0], self._capacity(), [], []
        while room and self.queue:
            part = self.queue.popleft()
            may_share = not (oldest.failures or part.failures or part.request.alone)
            if part is not oldest and not (may_share and part.rows.shape[1:] == oldest.rows.shape[1:]):
                passed_over.append(part)
                continue
            if (size := len(part.rows)) > room:
                passed_over.append(part._replace(offset=part.offset + room, rows=part.rows[room:]))
                part, size = part._replace(rows=part.rows[:room]), room
            batch.append(part)
            room, self.queued_rows = room - size, self.queued_rows - size
        self.queue.extendleft(reversed(passed_over))
        return batch

    def _send(self, parts: list[Part]) -> None:
        for part in parts:
            part.request.in_flight += 1
        batch = torch.cat([part.rows for part in parts]) if len(parts) > 1 else parts[0].rows
        self.in_flight[self.connection.submit(batch)] = parts

    def _receive(self, parts: list[Part], reply: Reply) -> list[Job[Result]]:
        """Place the answers, and return the jobs that have all of theirs."""
        sizes = [len(part.rows) for part in parts]
        self.connection.note(reply, parts[0].rows, sum(sizes))
        for part, size in zip(parts, sizes, strict=True):
            part.request.count(size, reply)
            part.request.in_flight -= 1
        if isinstance(reply.outputs, Exception):
            self._recover(parts, reply.outputs)
        else:
            for part, size, answer in zip(parts, sizes, reply.outputs.split(sizes), strict=True):
                part.request.outputs[part.offset] = answer
                part.request.answered += size
        return list({part.job: None for part in parts if _is_over(part.request)})

    def _recover(self, parts: list[Part], error: Exception) -> None:
        """Leave the rows for smaller batches, or find whose rows the model fails on."""
        rows = sum(len(part.rows) for part in parts)
        if self.connection.target.fault(error) is Fault.MEMORY and rows > 1:
            self.connection.batch_size.back_off(rows)
        else:
            parts[0].request.count(1, self.connection.require_alive(error))
            parts = [part._replace(failures=part.failures + 1) for part in parts]
        for part in parts:
            if part.failures > TRIES_ALONE or self.connection.first_input is None:
                part.request.error = error
        self.queue = deque(part for part in (*parts, *self.queue) if part.request.error is None)
        self.queued_rows = sum(len(part.rows) for part in self.queue)


def _is_over(request: Request) -> bool:
    return request.answered == len(request.inputs) or (request.error is not None and not request.in_flight)


def ask(connection: Connection, inputs: Tensor, alone: bool = False) -> Tensor:
    """The outputs for these rows, for a caller that is no job."""

    def job() -> Job[Tensor]:
        yield (request := Request(inputs, alone))
        return request.result()

    (outputs,) = Scheduler[Tensor](connection).run([job()])
    return outputs
