"""SignHunter (Al-Dujaili and O'Reilly, 2020)."""

import math
from dataclasses import dataclass
from itertools import cycle

import torch

from cert_lightning.attacks.score.base import ScoreAttack, margin
from cert_lightning.query.attack import Problem, Steps


@dataclass
class SignHunter(ScoreAttack):
    """Flips the perturbation's signs in ever smaller runs, and keeps what helps."""

    norms = ("linf",)

    def run(self, problem: Problem) -> Steps[None]:
        clean, values = problem.clean, problem.clean.numel()
        offset = torch.full_like(clean, self.epsilon)
        flat = offset.numpy().reshape(-1)
        best = yield from margin(problem, clean + offset)
        for depth in cycle(range(math.ceil(math.log2(values)) + 1)):
            run = math.ceil(values / 2**depth)
            for start in range(0, values, run):
                flat[start : start + run] *= -1
                if (value := (yield from margin(problem, clean + offset))) >= best:
                    best = value
                else:
                    flat[start : start + run] *= -1
