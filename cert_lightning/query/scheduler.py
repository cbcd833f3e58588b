"""Keeps a pool of jobs alive, packs their requests into batches, and keeps the target's share of those in flight."""

import math
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from cert_lightning.core.devices import queues
from cert_lightning.query.connection import Connection
from cert_lightning.query.points import Bundle, Point
from cert_lightning.targets.base import Fault, Reply

WAITING_BATCHES = 3  # for each thread that calls the target
QUEUED_BATCHES = 2  # on a GPU: it works on one while the attacks take up the other's answers
TRIES_ALONE = 2  # that a request's rows get after a batch that they were in has failed

Result = TypeVar("Result")


@dataclass(eq=False, slots=True)
class Request:
    """Rows for the model. The scheduler fills in the rest before the job resumes."""

    inputs: Tensor
    alone: bool = False  # each row gets a call of its own
    outputs: dict[int, Tensor] = field(default_factory=dict)  # by offset, since batches may return in any order
    unanswered: int = 0
    seen: int = 0  # rows that reached the model, those of a failed call included
    retries: int = 0
    in_flight: int = 0
    error: Exception | None = None

    def count(self, rows: int, reply: Reply) -> None:
        self.seen += rows * reply.calls
        self.retries += rows * reply.retries

    def is_over(self) -> bool:
        return not self.unanswered or (self.error is not None and not self.in_flight)

    def result(self) -> Tensor:
        if self.error is not None:
            raise self.error
        parts = [self.outputs[offset] for offset in sorted(self.outputs)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


Job = Generator[Request | Point, None, Result]


@dataclass(eq=False, slots=True)
class Part:
    owner: Job[Any] | Bundle
    request: Request
    rows: Tensor
    size: int
    offset: int = 0
    failures: int = 0  # after one, it shares no batch

    @classmethod
    def whole(cls, owner: Job[Any] | Bundle, request: Request) -> "Part":
        request.unanswered = request.inputs.shape[0]
        return cls(owner, request, request.inputs, request.unanswered)

    def cut(self, size: int) -> "Part":
        """Keep this many rows, and return the rest."""
        kept, rows = self.rows.split_with_sizes([size, self.size - size])
        rest = Part(self.owner, self.request, rows, self.size - size, self.offset + size, self.failures)
        self.rows, self.size = kept, size
        return rest

    def may_share(self) -> bool:
        return not (self.failures or self.request.alone)


class Scheduler(Generic[Result]):
    """Starts a job only when the others cannot fill a batch, so the pool is as small as it can be."""

    def __init__(self, connection: Connection) -> None:
        target = connection.target
        self.connection, self.has_threads = connection, target.concurrency > 1
        self.depth = QUEUED_BATCHES if queues(target.device) and not self.has_threads else target.concurrency
        self.queue: deque[Part] = deque()
        self.points: defaultdict[tuple[int, ...], list[Point]] = defaultdict(list)  # by shape
        self.queued_rows = 0
        self.in_flight: dict[Any, list[Part]] = {}  # by their futures, the oldest first

    def run(self, jobs: Iterable[Job[Result] | None]) -> Iterator[Result]:
        """Each job's result, as soon as it ends. None among the jobs holds the next back for a while."""
        jobs = iter(jobs)
        while True:
            while not self._has_enough() and (job := next(jobs, None)):
                yield from self._resume(deque([job]))
            self._fill()
            if not self.in_flight:
                return
            done = wait(self.in_flight, None, FIRST_COMPLETED).done if self.has_threads else list(self.in_flight)[:1]
            ready = deque(job for future in done for job in self._receive(self.in_flight.pop(future), future.result()))
            if self.depth > 1:  # the target need not wait while the jobs work
                self._fill()
            yield from self._resume(ready)

    def _fill(self) -> None:
        while self.queued_rows and len(self.in_flight) < self.depth:
            parts = self._next_batch()
            for part in parts:
                part.request.in_flight += 1
                self.queued_rows -= part.size
            self.in_flight[self.connection.submit([part.rows for part in parts])] = parts

    def _resume(self, jobs: deque[Job[Result]]) -> Iterator[Result]:
        while jobs:
            results: list[Result] = []
            with torch.inference_mode(False), torch.no_grad():  # entered again if a job leaves another mode on
                while jobs and not (results or torch.is_grad_enabled() or torch.is_inference_mode_enabled()):
                    try:
                        self._accept(jobs.popleft())
                    except StopIteration as end:
                        results.append(end.value)
            yield from results

    def _accept(self, job: Job[Result]) -> None:
        request = next(job)
        if isinstance(request, Point):
            request.job = job
            self.points[request.shape].append(request)
            self.queued_rows += 1
        else:
            self.queue.append(part := Part.whole(job, request))
            self.queued_rows += part.size

    def _has_enough(self) -> bool:
        """With threads more jobs run side by side, so that the last few do not leave the target idle."""
        batches = WAITING_BATCHES * self.depth if self.has_threads else max(1, self.depth - len(self.in_flight))
        return bool(self.queued_rows) and self.queued_rows >= batches * self._capacity()

    def _shape(self) -> tuple[int, ...]:
        """Of the next batch's rows. Nothing is ever padded."""
        return self.queue[0].rows.shape[1:] if self.queue else next(iter(self.points))

    def _capacity(self) -> int:
        return 1 if self.queue and self.queue[0].request.alone else self.connection.batch_size.rows_of(self._shape())

    def _places(self) -> float:
        """For jobs in one batch. Were all in it, a local target would idle whenever they work."""
        if self.depth == 1 or self.connection.target.remote:
            return math.inf
        flying = (part.size if isinstance(part.owner, Bundle) else 1 for p in self.in_flight.values() for part in p)
        return math.ceil((len(self.queue) + sum(map(len, self.points.values())) + sum(flying)) / self.depth)

    def _next_batch(self) -> list[Part]:
        """The oldest rows, and then points in the room that is left."""
        shape, room, places, passed_over = self._shape(), self._capacity(), self._places(), []
        batch: list[Part] = []
        while self.queue and room and len(batch) < places:
            part = self.queue.popleft()
            if batch and not (part.may_share() and part.rows.shape[1:] == shape):
                passed_over.append(part)
                continue
            if part.size > room:
                passed_over.append(part.cut(room))
            batch.append(part)
            room = room - part.size if part.may_share() else 0
        self.queue.extendleft(reversed(passed_over))
        if shape in self.points and (room := int(min(room, places - len(batch)))):
            batch.append(self._bundle(shape, room))
        return batch

    def _bundle(self, shape: tuple[int, ...], room: int) -> Part:
        points = self.points.pop(shape)
        if len(points) > room:
            self.points[shape] = points[room:]
        bundle = Bundle(points[:room])
        return Part.whole(bundle, Request(bundle.inputs))

    def _receive(self, parts: list[Part], reply: Reply) -> list[Job[Result]]:
        """Place the answers, and return the jobs that have all of theirs."""
        sizes = [part.size for part in parts]
        self.connection.note(reply, parts[0].rows, sum(sizes))
        for part in parts:
            part.request.count(part.size, reply)
            part.request.in_flight -= 1
        if isinstance(reply.outputs, Exception):
            self._recover(parts, reply.outputs)
        else:
            answers = reply.outputs.split_with_sizes(sizes) if len(parts) > 1 else [reply.outputs]
            for part, answer in zip(parts, answers, strict=True):
                part.request.outputs[part.offset] = answer
                part.request.unanswered -= part.size
        over = {part.owner: part.request for part in parts if part.request.is_over()}
        return [job for owner, request in over.items() for job in self._jobs_of(owner, request)]

    def _jobs_of(self, owner: Job[Result] | Bundle, request: Request) -> list[Job[Result]]:
        if not isinstance(owner, Bundle):
            return [owner]
        owner.deliver(request.result() if request.error is None else None, request.seen, self.connection)
        return [point.job for point in owner.points]

    def _recover(self, parts: list[Part], error: Exception) -> None:
        """Leave the rows for smaller batches, or find whose rows the model fails on."""
        rows = sum(part.size for part in parts)
        is_too_large = self.connection.target.fault(error) is Fault.MEMORY and rows > 1
        if is_too_large:
            self.connection.batch_size.back_off(rows)
        else:
            parts[0].request.count(1, self.connection.require_alive(error))
        for part in parts:
            part.failures += not is_too_large
            tries = 0 if isinstance(part.owner, Bundle) else TRIES_ALONE  # its points belong to many inputs
            if part.failures > tries or self.connection.first_input is None:
                part.request.error = error
        self.queue = deque(part for part in (*parts, *self.queue) if part.request.error is None)
        self.queued_rows = sum(part.size for part in self.queue) + sum(map(len, self.points.values()))


def ask(connection: Connection, inputs: Tensor, alone: bool = False) -> Tensor:
    """The outputs for these rows, for a caller that is no job."""

    def job() -> Job[Tensor]:
        yield (request := Request(inputs, alone))
        return request.result()

    (outputs,) = Scheduler[Tensor](connection).run([job()])
    return outputs
