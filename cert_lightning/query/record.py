"""All that is known about one input's attack. Metrics and reports are computed from records alone."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from cert_lightning.certify.bound import Bound, Norm

if TYPE_CHECKING:  # `report` reads records without torch
    from torch import Tensor

    from cert_lightning.query.certificate import Certificate

Status = Literal["success", "failed", "abstained", "already_wrong", "blocked", "undecided", "error"]
FOOLED_NOT_CERTIFIED = "fooled, not certified"
TENSORS = ("clean", "adversarial", "progress", "sample_scores", "sample_successes")


@dataclass
class Detection:
    """One detector's flags: on benign inputs, and on one attack's queries."""

    threshold: float | None = None
    false_positives: int = 0
    benign: int = 0
    flagged: int = 0
    first: int | None = None  # the number of the first flagged query
    streams: int = 0  # benign users who each made as many queries as the attack
    flagged_streams: int = 0
    shots: int = 0  # simulated, and each user's all of one scene
    flagged_shots: int = 0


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
    example_frequency: float | None = None  # of wrong answers to `adversarial`, on fresh draws
    saved_frequency: float | None = None  # the same, once it is rounded to what a file can hold
    l2_distance: float | None = None  # of `adversarial`, whatever the attack's norm
    rpqs: int | None = None
    overhead: int = 0  # rows that the model saw besides the queries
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
    false_positive_rate: float | None = None  # of the detectors on benign inputs, added up
    snr: float | None = None  # of `adversarial`, in decibels, for a signal
    certified_radius: float | None = None  # of a smoothed classifier at the clean input
    norm: Norm = "l2"
    epsilon: float | None = None  # the bound on the example
    wrong_answers: int | None = 0  # to queries within the bound. None in formats 1 and 2, which kept no count.
    unanswered: int = 0  # queries that were rejected, or got an abstention or NaN
    retries: int = 0  # requests that a service turned away or lost, which are neither queries nor overhead
    feedback: Literal["labels", "scores"] = "labels"
    queries_to_fool: int | None = None  # until the first wrong answer within the bound, or a random model's example
    accounts: int | None = None  # that the attacker opened, if a detector bans them
    generator: str = "cpu"  # where the attack drew its noise and probes: the CPU, or a GPU by its name
    detections: dict[str, Detection] = field(default_factory=dict, repr=False)
    trace: list[tuple[int, float]] = field(default_factory=list, repr=False)
    clean: Tensor | None = field(default=None, repr=False)
    adversarial: Tensor | None = field(default=None, repr=False)
    certificate: Certificate | None = field(default=None, repr=False)
    # Only a run's first few inputs keep these, for the report's pictures.
    progress: Tensor | None = field(default=None, repr=False)  # queries that met the goal, in order
    progress_queries: list[int] = field(default_factory=list, repr=False)
    sample_scores: Tensor | None = field(default=None, repr=False)  # of the referee's samples, for the top classes
    sample_successes: Tensor | None = field(default=None, repr=False)

    @property
    def attacked(self) -> bool:
        return self.status not in ("already_wrong", "undecided", "error")

    @property
    def fooled(self) -> bool:
        """Whether the model is wrong within the bound at least as often as right, with or without a certificate."""
        return self.status != "already_wrong" and self._error_rate >= 0.5

    @property
    def undecided(self) -> bool:
        """The attack broke off or got no answers, so the input says nothing about the model."""
        queries_lost = self.wrong_answers is None and self.alpha is not None and self.example_frequency is None
        return not self.fooled and (self.status in ("undecided", "error") or queries_lost)

    @property
    def accuracy(self) -> float | None:
        """Under attack: how often the model is right about the example."""
        if self.status == "already_wrong":
            return 0.0
        return None if self.undecided else 1 - self._error_rate

    @property
    def outcome(self) -> str:
        """The status in words."""
        if self.fooled and self.status != "success":
            return FOOLED_NOT_CERTIFIED if self.alpha and self.lower_bound is None else f"fooled, {self.status}"
        return self.status.replace("_", " ")

    @property
    def _error_rate(self) -> float:
        """A wrong answer counts in full if there is no example to measure."""
        if self.example_frequency is None:
            return float(bool(self.wrong_answers))
        return self.example_frequency if (self.distance or 0) <= Bound(self.norm, self.epsilon).limit else 0.0

    def row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS}


COLUMNS = tuple(column.name for column in fields(Record) if column.repr)
