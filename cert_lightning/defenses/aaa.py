"""Adversarial Attack on Attackers (Chen et al., 2022): scores that lead an attack the wrong way."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Generator, Tensor

from cert_lightning.core.errors import require
from cert_lightning.query.guards import Defense
from cert_lightning.targets.outputs import SUM_SLACK

LEAST_GAP = 1e-3  # so that rounding cannot turn a lead into a tie


@dataclass
class AAA(Defense):
    """Moves the top logit, so that its lead grows as the true one shrinks. It keeps the label, and returns logits.

    Args:
        form: linear mirrors the lead within each period, and sine bends it smoothly.
        period: The length of the intervals of the lead, in logits.
    """

    needs_scores = True
    independent_rows = True

    form: Literal["linear", "sine"] = "linear"
    period: float = 6.0

    def __post_init__(self) -> None:
        require(self.form in ("linear", "sine"), f"AAA's form is linear or sine, not {self.form!r}")
        require(0 < self.period < math.inf, f"AAA's period must be positive, not {self.period}")
        self.period = float(self.period)

    def after(self, outputs: Tensor, generator: Generator) -> Tensor:
        logits = as_logits(outputs)
        (first, second), label = logits.topk(2).values.T, logits.argmax(1, keepdim=True)
        gap = first - second
        shown = (second + self._shown(gap).clamp(min=LEAST_GAP)).where(gap.isfinite(), first)
        return logits.scatter(1, label, shown[:, None])

    def _shown(self, gap: Tensor) -> Tensor:
        attractor = ((gap / self.period).floor() + 0.5) * self.period
        if self.form == "linear":
            return 2 * attractor - gap
        return gap - 0.7 * self.period * (2 * math.pi * (gap - attractor) / self.period).sin()


def as_logits(scores: Tensor) -> Tensor:
    """The logarithm of each row that holds probabilities. Behind another defense, only the values can tell."""
    are_probabilities = (scores >= 0).all(1, keepdim=True) & ((scores.sum(1, keepdim=True) - 1).abs() < SUM_SLACK)
    return scores.log().where(are_probabilities, scores)
