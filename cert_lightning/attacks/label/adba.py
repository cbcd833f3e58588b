"""ADBA, the approximate decision boundary approach (2025)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.query.attack import Problem, Steps

# The authors' fit to where a better direction meets the boundary, by share of the present radius.
SHARES = np.linspace(0, 1, 1001)
CUMULATIVE = np.cumsum(0.0313 / (1.134 - SHARES) ** 3.066 + 0.168)


@dataclass
class ADBA(Baseline):
    """Flips a ray's signs in ever smaller runs, and compares two flips at a radius that should tell them apart.

    Args:
        comparisons: The most radii that are tried on one pair.
    """

    norms = ("linf",)
    has_targeted_form = False

    norm: Literal["l2", "linf"] = "linf"
    comparisons: int = 8

    def run(self, problem: Problem) -> Steps[None]:
        clean = problem.clean
        signs, radius = torch.ones(clean.numel()), problem.domain.high - problem.domain.low
        # On a grid the values cross to the next level one by one, so that a small gain still shows.
        dither = problem.resolution * (torch.rand(clean.numel(), generator=problem.stream("dither")) - 0.5)

        def ask(pair: Tensor, radius: float) -> Steps[list[bool]]:
            labels = yield clean + (pair * (dither + radius)).view(-1, *clean.shape)
            return problem.goal.met(labels).tolist()

        for start, middle, end in _halves(clean.numel()):
            pair = signs.repeat(2, 1)
            pair[0, start:middle] *= -1
            pair[1, middle:end] *= -1
            fooled = yield from ask(pair, radius)
            if all(fooled):
                signs, radius = yield from self._compare(pair, radius, ask)
            elif any(fooled):
                signs = pair[fooled.index(True)]

    def _compare(
        self, pair: Tensor, radius: float, ask: Callable[[Tensor, float], Steps[list[bool]]]
    ) -> Steps[tuple[Tensor, float]]:
        """The better of two directions that both fool at `radius`, and the least radius at which it did."""
        fails, works = 0.0, 1.0
        for _ in range(self.comparisons):
            median = float(np.interp(np.interp([fails, works], SHARES, CUMULATIVE).mean(), CUMULATIVE, SHARES))
            fooled = yield from ask(pair, median * radius)
            if fooled[0] != fooled[1]:
                return pair[fooled.index(True)], median * radius
            fails, works = (fails, median) if fooled[0] else (median, works)
        return pair[0], works * radius


def _halves(values: int) -> Iterator[tuple[int, int, int]]:
    """The start, middle and end of each run of a binary tree, level by level and for ever."""
    for depth in cycle(range(max(1, math.ceil(math.log2(values))))):
        run = math.ceil(values / 2**depth)
        for start in range(0, values, run):
            end = min(start + run, values)
            yield start, (start + end + 1) // 2, end
