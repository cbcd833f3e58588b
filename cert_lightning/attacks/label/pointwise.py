"""The Pointwise attack (Schott, Rauber, Bethge and Brendel, 2019)."""

from functools import partial

import numpy as np
from torch import Tensor

from cert_lightning.attacks.label.boundary_search import bisect, fools
from cert_lightning.attacks.label.sparse import SparseAttack
from cert_lightning.query.attack import Problem, Steps
from cert_lightning.streams import numpy_stream

PRECISION = 1e-3


class PointWise(SparseAttack):
    """Resets one value at a time while that keeps the goal, and then shrinks the changes that are left."""

    def run(self, problem: Problem) -> Steps[None]:
        random, clean = numpy_stream(problem.stream("attack")), problem.clean.numpy().ravel()
        point = (yield from self.start(problem)).clone()
        values = point.numpy().reshape(-1)

        def changed(index: int, value: float) -> Tensor:
            candidate = point.clone()
            candidate.numpy().flat[index] = value
            return candidate

        for shrinking in (False, True):
            gained = True
            while gained:
                gained = False
                for index in random.permutation(np.flatnonzero(values != clean)):
                    before, original = float(values[index]), float(clean[index])
                    if (yield from fools(problem, changed(index, original))):
                        values[index] = original
                    elif shrinking:
                        values[index] = yield from bisect(problem, partial(changed, index), original, before, PRECISION)
                    gained |= bool(values[index] != before)
