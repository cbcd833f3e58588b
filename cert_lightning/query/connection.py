"""A target in use: what has been found out about it, and whether it is still alive."""

from dataclasses import dataclass

from torch import Tensor

from cert_lightning.core.errors import first_line
from cert_lightning.query.batch_size import BatchSize
from cert_lightning.targets.base import DeadTargetError, Fault, Reply, Target
from cert_lightning.targets.outputs import ROUNDING, Output, same_outputs


@dataclass(frozen=True)
class Fingerprint:
    """Rows on which a deterministic model would show a change, and its outputs for each sent alone."""

    inputs: Tensor
    outputs: Tensor


class Connection:
    def __init__(self, target: Target, batch_size: int | None = None) -> None:
        self.target, self.batch_size = target, BatchSize(batch_size, target.largest_batch)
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

    def note(self, reply: Reply, like: Tensor, rows: int) -> None:
        self.rows += rows * reply.calls
        if isinstance(reply.outputs, Tensor):
            self.batch_size.observe(rows, reply.seconds * len(like) / like.numel())  # clips differ in length
            if self.first_input is None:
                self.first_input = like[:1].clone()

    def require_alive(self, error: Exception) -> int:
        """After a failure, wait for an answer to a row that has had one. Returns the rows that this took."""
        calls, fault = 0, self.target.fault(error)
        is_dead = fault in (Fault.DEAD, Fault.PASSING)
        if self.first_input is not None and fault is not Fault.DEAD:
            outputs, calls, _ = self.target.submit(self.first_input, patient=True).result()
            is_dead = isinstance(outputs, Exception)
            self.rows += calls
        if is_dead:
            raise DeadTargetError(f"the target does not answer: {first_line(error)}") from error
        return calls
