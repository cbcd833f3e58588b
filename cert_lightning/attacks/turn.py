"""One of several attacks that share a budget, and its prospects."""

import math
from statistics import median

from torch import Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.core.devices import fetched, sent
from cert_lightning.query.attack import Attack, Problem, Steps
from cert_lightning.query.points import margins_of
from cert_lightning.targets.outputs import labels_of

TRIAL_WINDOWS = 3  # that an attack gets before it is judged


class Turn:
    """One attack, which can be set aside and taken up again."""

    def __init__(self, attack: Attack, problem: Problem, bound: Bound) -> None:
        self.problem, self.bound, self.sees_scores = problem, bound, attack.feedback == "scores"
        self.steps, self.answer = attack.run(problem), None
        self.gaps: list[float] = []  # what was still missing after each window
        self.is_over, self.clean_there = False, sent(problem.clean, problem.device)

    def prospects(self, windows_left: float) -> float:
        """The share of its gap that it can still close, if each doubling of its queries gains as much as the last."""
        count = len(self.gaps)
        if count and math.isinf(self.gaps[-1]):  # not one query fooled the model, at any distance
            return 0
        if count < TRIAL_WINDOWS or self.gaps[-1] <= 0:
            return math.inf
        gain = self.gaps[count // 2 - 1] - self.gaps[-1]
        return gain * math.log2(1 + windows_left / count) / self.gaps[-1] if gain > 0 else 0

    def run(self, window: int) -> Steps[None]:
        gaps: list[float] = []
        while len(gaps) < window and not self.is_over and self.problem.confirmed() is None:
            gaps += yield from self.step()
        known = [gap for gap in gaps if math.isfinite(gap)]
        self.gaps.append(median(known) if known else math.inf)

    def step(self) -> Steps[list[float]]:
        """One batch of queries, and their gaps."""
        try:
            self.queries = self.steps.send(self.answer)  # type: ignore[arg-type]
        except StopIteration:
            self.is_over = True
            return []
        distances = None if self.sees_scores else fetched(self._distances(self.queries))  # they come with the answers
        outputs = yield self.queries
        self.answer = outputs if self.sees_scores else labels_of(outputs)  # type: ignore[assignment]
        return self._gaps(distances, outputs)

    def _distances(self, queries: Tensor) -> Tensor:
        clean = self.problem.clean if queries.is_cpu else self.clean_there
        return self.bound.distances(self.problem.domain.clip(queries), clean) / self.bound.limit

    def _gaps(self, distances: Tensor | None, outputs: Tensor) -> list[float]:
        """How far each query is from a success: by its margin, or by the logarithm of its distance."""
        if distances is None:
            return [-margin for margin in margins_of(self.problem.goal, outputs).tolist()]
        return distances.log().masked_fill(~self.problem.goal.met(labels_of(outputs)), math.inf).tolist()
