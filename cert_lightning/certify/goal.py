"""What it means to fool the model."""

from dataclasses import dataclass

from torch import Tensor

NO_ANSWER = -1  # an abstention, a rejection or a NaN


@dataclass(frozen=True)
class Goal:
    """Any label but the true one or, if there is a `target`, that label alone."""

    label: int
    target: int | None = None

    def is_met(self, label: int) -> bool:
        return label == self.target if self.target is not None else label not in (self.label, NO_ANSWER)

    def met(self, labels: Tensor) -> Tensor:
        if self.target is not None:
            return labels == self.target
        return (labels != self.label) & (labels > NO_ANSWER)
