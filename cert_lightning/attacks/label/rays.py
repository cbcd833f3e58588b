"""RayS (Chen and Gu, 2020)."""

import math
from dataclasses import dataclass
from itertools import cycle
from typing import Literal

import torch
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.label.boundary_search import bisect, fools
from cert_lightning.query.attack import Problem, Steps


@dataclass
class RayS(Baseline):
    """Flips a ray's signs in ever smaller runs, and keeps a flip if the boundary comes nearer.

    Args:
        tolerance: Of the bisection for the radius.
    """

    norms = ("linf",)
    has_targeted_form = False

    norm: Literal["l2", "linf"] = "linf"
    tolerance: float = 1e-3

    def run(self, problem: Problem) -> Steps[None]:
        clean, values = problem.clean, problem.clean.numel()
        signs, radius = -torch.ones_like(clean), problem.domain.high - problem.domain.low
        flat, found = signs.numpy().reshape(-1), False

        # On a grid the values cross to the next level one by one, so that a small gain still shows.
        dither = problem.resolution * (torch.rand(clean.shape, generator=problem.stream("dither")) - 0.5)

        def at(radius: float) -> Tensor:
            return clean.addcmul(signs, dither + radius)

        for depth in cycle(range(math.ceil(math.log2(values)) + 1)):
            run = math.ceil(values / 2**depth)
            for start in range(0, values, run):
                flat[start : start + run] *= -1
                # One query rules out a flip that does not help. The first ray is all plus, whatever it gives.
                if (yield from fools(problem, at(radius))):
                    radius, found = (yield from bisect(problem, at, 0, radius, self.tolerance)), True
                elif found or depth:
                    flat[start : start + run] *= -1
