"""All that is known about one input's attack. Metrics and reports are computed from records alone."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from torch import Tensor

from cert_lightning.certify.certificate import Certificate

Status = Literal["success", "failed", "abstained", "already_wrong", "blocked", "error"]
TENSORS = ("clean", "adversarial")


@dataclass(eq=False)
class Record:
    """A measure that does not apply is None, never zero."""

    id: str
    status: Status = "error"
    queries: int = 0  # billed to the budget
    distance: float | None = None  # of `adversarial`, in the attack's norm
    center_distance: float | None = None
    lower_bound: float | None = None  # the certified success probability
    success_frequency: float | None = None  # of fresh, unchecked samples
    example_frequency: float | None = None  # of `adversarial`, on fresh defense noise
    saved_frequency: float | None = None  # the same, once it is rounded to what a file can hold
    l2_distance: float | None = None  # of `adversarial`, whatever the attack's norm
    rpqs: int | None = None
    overhead: int = 0  # queries outside the budget
    alpha: float | None = None  # the chance that this input's run gives a false certificate
    label: int | None = None  # None where the model's own prediction stood in
    prediction: int | None = None
    adversarial_label: int | None = None  # the model's usual answer to `adversarial`
    target: int | None = None
    detected: bool = False
    queries_to_detection: int | None = None
    flagged_queries: int = 0
    surrogate: str | None = None
    message: str = ""
    trace: list[tuple[int, float]] = field(default_factory=list, repr=False)
    clean: Tensor | None = field(default=None, repr=False)
    adversarial: Tensor | None = field(default=None, repr=False)
    certificate: Certificate | None = field(default=None, repr=False)

    @property
    def attacked(self) -> bool:
        return self.status not in ("already_wrong", "error")

    def row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS}


COLUMNS = tuple(column.name for column in fields(Record) if column.repr)
