"""What the shipped detectors share: a score for each query, and a threshold that is published or calibrated."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Self

import torch
from torch import Generator, Tensor

from cert_lightning.core.errors import require
from cert_lightning.domains.image import require_image
from cert_lightning.query.benign import Benign
from cert_lightning.query.guards import Detector, Watcher

Scorer = Callable[[Tensor], Tensor]


@dataclass(eq=False)
class Scoring(Detector):
    """Flags the images whose score passes a threshold.

    Args:
        threshold: By default the detector's usual one.
        false_positive_rate: Calibrate the threshold to flag this share of benign inputs instead.
        reject: Leave flagged queries without an answer. By default it only watches.
        ban_after: Ban the account at this many flags. The attacker opens another, of which no detector knows anything.
    """

    usual_threshold: ClassVar[float]
    sign: ClassVar[int] = 1  # 1 if high scores are suspicious, and -1 if low ones are

    threshold: float | None = None
    false_positive_rate: float | None = None
    reject: bool = False
    ban_after: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        rate, name = self.false_positive_rate, type(self).__name__
        require(rate is None or 0 < rate < 1, f"{name}'s false_positive_rate must lie between 0 and 1, not {rate}")
        require(rate is None or self.threshold is None, f"give {name} a threshold or a false_positive_rate, not both")
        is_count = self.ban_after is None or (self.ban_after >= 1 and self.ban_after % 1 == 0)
        require(is_count, f"{name}'s ban_after must be a number of flags, 1 or more, not {self.ban_after}")
        if self.threshold is None:
            self.threshold = self.usual_threshold

    @abstractmethod
    def scorer(self) -> Scorer:
        """Scores one user's queries, batch after batch."""

    def check_input(self, example: Tensor) -> None:
        require_image(example, self)

    def watch(self, generator: Generator) -> Watcher:
        scorer = self.scorer()
        return lambda queries: self.flags(scorer(queries))

    def flags(self, scores: Tensor) -> Tensor:
        assert self.threshold is not None
        return scores > self.threshold if self.sign > 0 else scores < self.threshold

    def prepare(self, model: Callable[[Tensor], Tensor], benign: Benign) -> tuple[Self, Benign]:
        """The result is ready as it is: preparing it again needs no benign input."""
        prepared = copy.copy(self)
        prepared.false_positive_rate = None
        benign = prepared.equip(model, benign)
        if self.false_positive_rate is not None:
            calibration, benign = benign.split(len(benign) // 2)
            prepared.threshold = prepared.calibrate(calibration, self.false_positive_rate)
        return prepared, benign

    def equip(self, model: Callable[[Tensor], Tensor], benign: Benign) -> Benign:
        """Take what is needed before the first query, and return the benign inputs that are left."""
        return benign

    def calibrate(self, inputs: Benign, rate: float) -> float:
        return self.threshold_for(self.scores(inputs), rate)

    def scores(self, inputs: Benign) -> Tensor:
        scorer = self.scorer()
        return torch.tensor([score for batch in inputs.batches() for score in scorer(batch).tolist()])

    def threshold_for(self, scores: Tensor, rate: float) -> float:
        """The order statistic that a further benign score passes with a chance of at most `rate`."""
        rank = math.floor(rate * (len(scores) + 1))
        require(
            rank > 0,
            f"calibrating {type(self).__name__} to a false-positive rate of {rate:g} and measuring it takes "
            f"{2 * math.ceil(1 / rate):,} benign inputs, and there are {2 * len(scores):,}",
        )
        return float(scores.sort(descending=self.sign > 0).values[rank - 1])
