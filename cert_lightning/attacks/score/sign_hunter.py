"""SignHunter (Al-Dujaili and O'Reilly, 2020)."""

import math
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from cert_lightning.attacks.score.base import ScoreAttack
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise


@dataclass
class SignHunter(ScoreAttack):
    """Flips the perturbation's signs in ever smaller runs, and keeps what helps."""

    norms = ("linf",)

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        clean, values = problem.clean.numpy(), problem.clean.numel()
        offset = np.full_like(clean, self.epsilon)
        flat = offset.reshape(-1)
        best = yield clean + offset
        for depth in cycle(range(math.ceil(math.log2(values)) + 1)):
            run = math.ceil(values / 2**depth)
            for start in range(0, values, run):
                part = flat[start : start + run]
                np.negative(part, part)
                if (margin := (yield clean + offset)) >= best:
                    best = margin
                else:
                    np.negative(part, part)
