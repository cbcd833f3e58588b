"""The Boundary attack (Brendel, Rauber and Bethge, 2018)."""

import math
from dataclasses import dataclass

import torch

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.label.boundary_search import any_start, fools, to_boundary
from cert_lightning.attacks.vectors import TINY
from cert_lightning.query.attack import Problem, Steps

WINDOW = 20  # steps between adjustments
SPHERE_CHECKS = 4  # the steps in each window whose sideways part is also tested alone
SMALLEST_STEP = 1e-7


@dataclass
class Boundary(Baseline):
    """A random walk along the boundary: sideways on the sphere around the input, then a little inward.

    Args:
        sideways: The first sideways step, as a share of the distance.
        inward: The first inward step, likewise.
        adaptation: The factor by which each grows when it often works, and shrinks when it rarely does.
    """

    norms = ("l2",)

    sideways: float = 0.01
    inward: float = 0.01
    adaptation: float = 1.5

    def run(self, problem: Problem) -> Steps[None]:
        generator, clean, sideways, inward = problem.stream("attack"), problem.clean, self.sideways, self.inward
        offset = (yield from to_boundary(problem, (yield from any_start(problem)), 1e-3)) - clean
        while inward > SMALLEST_STEP:
            on_sphere = accepted = 0
            for step in range(WINDOW):
                noise, squared = torch.randn(clean.shape, generator=generator), max(float(offset.norm()) ** 2, TINY)
                noise.sub_(offset, alpha=float(noise.flatten() @ offset.flatten()) / squared)
                turned = offset.add(noise, alpha=sideways * squared**0.5 / max(float(noise.norm()), TINY))
                scale = 1 / math.hypot(1, sideways)
                if step < SPHERE_CHECKS:
                    on_sphere += yield from fools(problem, clean.add(turned, alpha=scale))
                if (yield from fools(problem, point := clean.add(turned, alpha=scale * (1 - inward)))):
                    offset, accepted = problem.domain.clip(point) - clean, accepted + 1
            sideways = min(sideways * self._change(on_sphere / SPHERE_CHECKS, 0.25, 0.25), 1)
            inward = min(inward * self._change(accepted / WINDOW, 0.1, 0.25), 0.5)

    def _change(self, rate: float, low: float, high: float) -> float:
        return self.adaptation if rate > high else 1 / self.adaptation if rate < low else 1
