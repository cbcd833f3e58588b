"""The Sign Flip attack (Chen, Zhang, Hu and Wu, 2020)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.label.boundary_search import any_start, to_boundary
from cert_lightning.core.streams import numpy_stream
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

WINDOW = 10  # rounds between adjustments
FLIP_CHANCES = (1e-4, 1e-2)
FLIP_CHANGE = 1e-3


@dataclass
class SignFlip(Baseline):
    """Takes turns to shrink the box, and to flip a few of the perturbation's signs at random.

    Args:
        step: The first amount by which the box shrinks.
        flip_chance: The first chance that a value is flipped.
    """

    norms = ("linf",)

    norm: Literal["l2", "linf"] = "linf"
    step: float = 0.004
    flip_chance: float = 1e-3

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        random, clean, domain = numpy_stream(problem.stream("attack")), problem.clean.numpy(), problem.domain
        offset = (yield from to_boundary(problem, (yield from any_start(problem)), 1e-3, "linf")).numpy() - clean
        radius, step, chance = float(abs(offset).max()), self.step, self.flip_chance
        while True:
            shrunk = flipped = 0
            pushes = np.sign(random.random((WINDOW, *clean.shape), dtype=np.float32) - 0.5)
            flips = random.integers(clean.size, size=(WINDOW, 1 + int(chance * clean.size)))
            for push, flip in zip(pushes, flips, strict=True):
                step = min(step, radius / 2)
                # A random push, clipped to the smaller box, moves the values toward its corners.
                point = clean + (offset + step * push).clip(step - radius, radius - step)
                if (yield point):
                    offset, radius, shrunk = point.clip(domain.low, domain.high) - clean, radius - step, shrunk + 1
                candidate = offset.copy()
                candidate.put(flip, -offset.take(flip))
                if (yield clean + candidate):
                    offset, flipped = candidate, flipped + 1
            step *= 1.5 ** _verdict(shrunk)
            chance = min(max(chance + FLIP_CHANGE * _verdict(flipped), FLIP_CHANCES[0]), FLIP_CHANCES[1])


def _verdict(successes: int) -> int:
    """1 where a kind of step works so often that it could be bolder, and -1 where it rarely works."""
    return (successes > 0.7 * WINDOW) - (successes < 0.3 * WINDOW)
