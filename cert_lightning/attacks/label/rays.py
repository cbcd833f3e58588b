"""RayS (Chen and Gu, 2020)."""

import math
from dataclasses import dataclass
from itertools import cycle
from typing import Literal

import numpy as np
import torch

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.label.boundary_search import bisect
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Array, Moves, stepwise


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

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        clean, values = problem.clean.numpy(), problem.clean.numel()
        signs, radius = -np.ones_like(clean), problem.domain.high - problem.domain.low
        flat, found = signs.reshape(-1), False

        # On a grid the values cross to the next level one by one, so that a small gain still shows.
        dither = problem.resolution * (torch.rand(clean.shape, generator=problem.stream("dither")).numpy() - 0.5)

        def at(radius: float) -> Array:
            return clean + signs * (dither + radius if problem.resolution else radius)

        for depth in cycle(range(math.ceil(math.log2(values)) + 1)):
            run = math.ceil(values / 2**depth)
            for start in range(0, values, run):
                part = flat[start : start + run]
                np.negative(part, part)
                # One query rules out a flip that does not help. The first ray is all plus, whatever it gives.
                if (yield at(radius)):
                    radius, found = (yield from bisect(at, 0, radius, self.tolerance)), True
                elif found or depth:
                    np.negative(part, part)
