"""A target in use: what has been found out about it, and whether it is still alive."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from torch import Tensor

from cert_lightning.core.errors import first_line
from cert_lightning.query.batch_size import BatchSize
from cert_lightning.query.meter import Meter
from cert_lightning.targets.base import Call, DeadTargetError, Fault, Reply, Target
from cert_lightning.targets.outputs import ROUNDING, Output, same_outputs


@dataclass(frozen=True)
class Fingerprint:
    """Rows on which a deterministic model would show a change, and its outputs for each sent alone."""

    inputs: Tensor
    outputs: Tensor


class Connection:
    def __init__(self, target: Target, batch_size: int | None = None, meter: Meter | None = None) -> None:
        self.target, self.batch_size = target, BatchSize(batch_size, target.largest_batch)
        self.meter, self.retries = meter or Meter(None), 0
        self.rows = 0  # all that have reached the model
        self.first_input: Tensor | None = None  # as a batch: a row that the model is known to take
        # The first checks find these out.
        self.output: Output = "logits"
        self.classes = len(target.classes) if target.classes else None
        self.random = False
        self.independent_rows = False
        self.fingerprint: Fingerprint | None = None

    def logits(self, scores: Tensor) -> Tensor:
        """Probabilities saturate, where their logarithms still tell nearer from farther."""
        return scores.log() if self.output == "probabilities" and scores.ndim == 2 else scores

    def same(self, first: Tensor, second: Tensor, tolerance: float = ROUNDING) -> bool:
        return same_outputs(self.logits(first), self.logits(second), tolerance)

    def submit(self, parts: Sequence[Tensor], patient: bool = False) -> Future[Reply] | Call:
        return self.target.submit(parts, self.meter.charge, patient)

    def note(self, reply: Reply, like: Tensor, rows: int) -> None:
        self.rows += rows * reply.calls
        self.retries += rows * reply.retries
        if isinstance(reply.outputs, Tensor):
            self.batch_size.observe(rows, reply.seconds, math.prod(like.shape[1:]))
            if self.first_input is None:
                self.first_input = like[:1].clone()

    def require_alive(self, error: Exception) -> Reply:
        """After a failure, wait for an answer to a row that has had one."""
        fault, reply = self.target.fault(error), Reply(error, 0, 0, 0)
        is_dead = fault in (Fault.DEAD, Fault.PASSING)
        if self.first_input is not None and fault is not Fault.DEAD:
            reply = self.submit([self.first_input], patient=True).result()
            self.note(reply, self.first_input, 1)
            is_dead = isinstance(reply.outputs, Exception)
        if is_dead:
            raise DeadTargetError(f"the target does not answer: {first_line(error)}") from error
        return reply
