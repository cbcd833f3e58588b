"""The attack to run when you know only the norm, the radius and the budget."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal

import numpy as np
from torch import Tensor

from cert_lightning.attacks.certifiable.attack import Certifiable
from cert_lightning.attacks.guided.attack import Guided
from cert_lightning.attacks.label.adba import ADBA
from cert_lightning.attacks.label.ttba import TtBA
from cert_lightning.attacks.score.base import margins_of
from cert_lightning.attacks.score.nes import NES
from cert_lightning.attacks.score.square import Square
from cert_lightning.certify.bound import Bound
from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.image import Images
from cert_lightning.query.attack import Attack, Outcome, Problem, Steps
from cert_lightning.targets.outputs import labels_of

WINDOWS = 10  # in a budget. Progress is judged after each.
SHORTEST_WINDOW = 40
CERTIFYING = 200  # queries for the certificate, besides as many as the example took


@dataclass
class Auto(Attack):
    """Attacks with the best feedback that the target gives, and moves on from an attack that stalls.

    Args:
        norm: The norm of the radius.
        epsilon: The radius.
        labels_only: Use no scores, even if the target gives them.
        certify: The success probability to prove once there is an example. With None it stops there.
    """

    goes_on_after_success = True

    norm: Literal["l2", "linf"] = "linf"
    epsilon: float = 8 / 255
    labels_only: bool = False
    certify: float | None = 0.5

    def __post_init__(self) -> None:
        require(self.norm in ("l2", "linf") and self.epsilon, "Auto needs an epsilon, and the norm l2 or linf")
        self.bound, self.feedback = Bound(self.norm, self.epsilon), "labels" if self.labels_only else "best"
        self.risk(1)

    def risk(self, run_size: int) -> float | None:
        return None if self.certify is None else self._certifiable("labels").risk(run_size)

    def run(self, problem: Problem) -> Steps[Outcome | None]:
        budget = problem.remaining()
        turns = [_Turn(attack, problem, self.bound) for attack in self._attacks(problem)]
        for turn in cycle(turns):
            yield from turn.until_stalled(max(SHORTEST_WINDOW, budget // WINDOWS))
            if problem.confirmed() is not None or all(each.is_over for each in turns):
                break
        example = problem.confirmed()
        if example is None or self.certify is None:
            return None
        reserve = max(0, 2 * problem.remaining() - budget - CERTIFYING)
        rest = replace(problem, examples=[example], remaining=lambda: max(0, problem.remaining() - reserve))
        with suppress(UsageError):  # the radius may hold no point of the grid
            return (yield from self._certifiable(problem.feedback).run(rest))
        return None

    def _attacks(self, problem: Problem) -> Iterator[Attack]:
        """The strongest first. Labels come last where there are scores, since a defense may bend those."""
        epsilon, norm = self.epsilon, self.norm
        if problem.feedback == "scores":
            yield Guided(epsilon, norm, "scores")
            yield (Square if isinstance(problem.domain, Images) else NES)(epsilon, norm)
        yield Guided(epsilon, norm)
        rival = ADBA(epsilon, norm) if norm == "linf" else TtBA(epsilon, norm)
        if problem.feedback == "labels" and (rival.has_targeted_form or problem.goal.target is None):
            yield rival

    def _certifiable(self, feedback: Literal["labels", "scores"]) -> Certifiable:
        return Certifiable(self.certify or 0, norm=self.norm, epsilon=self.epsilon, feedback=feedback)


class _Turn:
    """One attack, which can be set aside and taken up again."""

    def __init__(self, attack: Attack, problem: Problem, bound: Bound) -> None:
        self.problem, self.bound, self.sees_scores = problem, bound, attack.feedback == "scores"
        self.steps, self.answer = attack.run(problem), None
        self.gap: float | None = None  # what was still missing after its last window
        self.is_over = False

    def until_stalled(self, window: int) -> Steps[None]:
        """It has stalled if its last window's gain, kept up for the rest of the budget, would not close the gap."""
        while True:
            gaps: list[float] = []
            while len(gaps) < window:
                try:
                    queries = self.steps.send(self.answer)  # type: ignore[arg-type]
                except StopIteration:
                    self.is_over = True
                    return
                outputs = yield queries
                if self.problem.confirmed() is not None:
                    return
                self.answer = outputs if self.sees_scores else labels_of(outputs)  # type: ignore[assignment]
                gaps += self._gaps(queries, outputs)
            before, self.gap = self.gap, float(np.quantile(gaps, 0.1 if self.sees_scores else 0, method="lower"))
            if before is not None and not (before - self.gap) * self.problem.remaining() / window >= self.gap:
                return

    def _gaps(self, queries: Tensor, outputs: Tensor) -> list[float]:
        """How far each query is from a success: by its margin, or by the logarithm of its distance."""
        if self.sees_scores:
            return [-margin for margin in margins_of(self.problem.goal, outputs).tolist()]
        distances = self.bound.distances(self.problem.domain.clip(queries), self.problem.clean) / self.bound.limit
        return distances.log().masked_fill(~self.problem.goal.met(labels_of(outputs)), math.inf).tolist()
