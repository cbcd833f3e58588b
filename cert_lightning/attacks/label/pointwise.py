"""The Pointwise attack (Schott, Rauber, Bethge and Brendel, 2019)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cert_lightning.attacks.label.boundary_search import bisect
from cert_lightning.attacks.label.sparse import SparseAttack
from cert_lightning.core.streams import numpy_stream
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Array, Moves, stepwise

PRECISION = 1e-3


@dataclass
class PointWise(SparseAttack):
    """Resets one value at a time while that keeps the goal, and then shrinks the changes that are left.

    Args:
        repeats: Runs from fresh starts, of which the best counts.
    """

    repeats: int = 10

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        starts, random = problem.stream("noisy start"), numpy_stream(problem.stream("attack"))
        for _ in range(self.repeats):
            yield from self._reduce(problem, (yield from self.start(problem, starts)).numpy().copy(), random)

    def _reduce(self, problem: Problem, point: Array, random: np.random.Generator) -> Moves[None]:
        clean = problem.clean.numpy().ravel()
        values = point.reshape(-1)

        def changed(index: int, value: float) -> Array:
            candidate = point.copy()
            candidate.flat[index] = value
            return candidate

        for shrinking in (False, True):
            gained = True
            while gained:
                gained = False
                for index in random.permutation(np.flatnonzero(values != clean)).tolist():
                    before, original = float(values[index]), float(clean[index])
                    if (yield changed(index, original)):
                        values[index] = original
                    elif shrinking:
                        values[index] = yield from bisect(partial(changed, index), original, before, PRECISION)
                    gained |= bool(values[index] != before)
