"""What a target declares, how it is asked, and what its errors mean."""

import hashlib
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cert_lightning.core.configured import Configured
from cert_lightning.core.devices import CPU, Stopwatch, fetched, gathered, queues
from cert_lightning.core.errors import IncompleteError, UsageError
from cert_lightning.domains.base import Domain
from cert_lightning.models.identity import Model, code_digest, describe
from cert_lightning.targets.outputs import Output, as_outputs

FIRST_PAUSE = 0.05  # seconds before a retry. It doubles each time.
OUT_OF_MEMORY = re.compile("out of memory|(can't|cannot|failed to) allocate|not enough memory|ALLOC_FAILED", re.I)
PASSING = re.compile("Connect|Timeout|Transport|Unavailable|RateLimit|URLError|RemoteProtocol")


class DeadTargetError(IncompleteError):
    """The target answers no more, so the run stops."""


class Fault(Enum):
    PASSING = auto()  # send the batch again after a pause
    MEMORY = auto()  # send smaller batches
    INPUT = auto()  # some row cannot be answered, which ends its input alone
    DEAD = auto()  # stop the run


class Reply(NamedTuple):
    outputs: Tensor | Exception
    calls: int  # that reached the model
    retries: int  # requests that a service turned away or lost, which are counted apart
    seconds: float


class Target(Configured, ABC):
    """The thing under audit. A subclass defines `predict`, and declares whatever it knows."""

    domain: Domain | None = None  # by default that of the data
    classes: Sequence[str] | None = None  # in the order of the outputs
    output: Output | None = None  # by default the first checks find it
    largest_batch: int | None = None
    concurrency: int = 1  # batches in flight. Above 1, `predict` is called from that many threads.
    abstains: bool = False  # whether NaN or a negative label is a deliberate refusal
    version: str | None = None  # the owner's word that two targets with the same one are the same model
    retries: int = 8
    remote: bool = False  # whether queries may cost money
    rounded: bool = False  # whether it takes only what a file can hold
    overhead_share: float = math.inf  # the most that checks may add to an input's budget
    device: torch.device = CPU  # where `predict` gets its batches
    network: Model | None = None  # what gives gradients, if anything does
    _threads: ThreadPoolExecutor | None = None

    @abstractmethod
    def predict(self, batch: Tensor) -> Any:
        """Scores or labels, one row for each input."""

    def identity(self) -> dict[str, Any]:
        """What names it in a certificate and a run folder. Its `weights` are None unless it can hash them."""
        arguments = hashlib.sha256(repr(describe(self.arguments())).encode()).hexdigest()  # they may hold a secret
        return {"name": type(self).__name__, "weights": None, "code": code_digest([self]), "arguments": arguments}

    def fault(self, error: Exception) -> Fault:
        if isinstance(error, DeadTargetError):
            return Fault.DEAD
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or OUT_OF_MEMORY.search(str(error)):
            return Fault.MEMORY
        return Fault.PASSING if any(PASSING.search(kind.__name__) for kind in type(error).__mro__) else Fault.INPUT

    def to(self, device: torch.device) -> None:
        """The device that the run was given."""

    def variants(self) -> Iterator[None]:
        """Switch to each way in which it might have to be called, until the first checks find one that works."""
        yield

    def use_faster_copy(self, wanted: bool) -> bool:
        """Switch to or from a copy that should differ only in rounding. Returns whether one is now in use."""
        return False

    def attach(self, clean: Tensor, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The further inputs that the answers about this one depend on. Each is sent once, and kept in certificates."""
        if given:
            raise UsageError(f"{', '.join(given)} clips need a cl.Verifier as the model")
        return {}

    def decide(self, outputs: Tensor, attached: Mapping[str, Tensor]) -> Tensor:
        """Scores or labels, from the outputs for some queries and for what is attached to their input."""
        return outputs

    def check(self, returned: Any, rows: int) -> Tensor:
        return as_outputs(returned, rows, self.output, self.classes)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Every query is made inside this. A subclass may extend it to open and close a connection."""
        outer = self._threads
        try:
            with ThreadPoolExecutor(self.concurrency) as self._threads:
                yield
        finally:
            self._threads = outer

    def submit(
        self, parts: Sequence[Tensor], charge: Callable[[int], None], patient: bool = False
    ) -> "Future[Reply] | Call":
        """Send the parts as one batch."""
        if self.concurrency > 1 and self._threads:
            return self._threads.submit(lambda: Call(self, parts, charge, patient).result())
        return Call(self, parts, charge, patient)


class Call:
    """One batch on its way. A GPU works on it by itself, and only `result` waits for that.

    Each try's rows are charged first. Passing faults are retried, and if `patient` so are all others.
    """

    def __init__(self, target: Target, parts: Sequence[Tensor], charge: Callable[[int], None], patient: bool) -> None:
        self.target, self.parts, self.charge = target, parts, charge
        self.rows = sum(part.shape[0] for part in parts)
        self.retried = (Fault.PASSING, Fault.MEMORY, Fault.INPUT) if patient else (Fault.PASSING,)
        self._start()

    def result(self) -> Reply:
        faults: list[Fault] = []
        outputs, seconds = self._finish()
        while isinstance(outputs, Exception):
            faults.append(self.target.fault(outputs))
            if faults[-1] not in self.retried or len(faults) > self.target.retries:
                break
            time.sleep(FIRST_PAUSE * 2 ** (len(faults) - 1))
            self._start()
            outputs, seconds = self._finish()
        retries = faults.count(Fault.PASSING) if self.target.remote else 0
        return Reply(outputs, len(faults) + isinstance(outputs, Tensor) - retries, retries, seconds)

    def _start(self) -> None:
        target = self.target
        self.charge(self.rows)
        try:
            self.watch, batch = Stopwatch(target.device), gathered(self.parts, target.device)  # the model may change it
            with torch.no_grad(), _without_autocast(target.device.type):
                returned = target.predict(batch)
            self.is_queued = queues(batch.device) and isinstance(returned, Tensor) and returned.device == batch.device
            self.outputs: Tensor | Exception = (
                fetched(returned.detach()) if self.is_queued else target.check(returned, self.rows)
            )
            self.watch.stop()
        except Exception as error:
            self.outputs = error

    def _finish(self) -> tuple[Tensor | Exception, float]:
        if isinstance(self.outputs, Exception):
            return self.outputs, 0
        try:
            seconds = self.watch.wait()
            return self.target.check(self.outputs, self.rows) if self.is_queued else self.outputs, seconds
        except Exception as error:
            return error, 0


def _without_autocast(kind: str) -> AbstractContextManager[Any]:
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
