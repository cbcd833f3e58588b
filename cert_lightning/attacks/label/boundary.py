"""The Boundary attack (Brendel, Rauber and Bethge, 2018)."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.label.boundary_search import any_start, to_boundary
from cert_lightning.attacks.vectors import TINY
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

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

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, clean, domain = problem.stream("attack"), problem.clean.numpy(), problem.domain
        offset = (yield from to_boundary(problem, (yield from any_start(problem)), 1e-3)).numpy() - clean
        sideways, inward = self.sideways, self.inward
        while inward > SMALLEST_STEP:
            on_sphere = accepted = 0
            scale = 1 / math.hypot(1, sideways)
            for step, noise in enumerate(torch.randn(WINDOW, *clean.shape, generator=generator).numpy()):
                squared = max(float(np.vdot(offset, offset)), TINY)
                noise -= float(np.vdot(noise, offset)) / squared * offset
                turned = offset + sideways * math.sqrt(squared / max(float(np.vdot(noise, noise)), TINY)) * noise
                if step < SPHERE_CHECKS:
                    on_sphere += yield clean + scale * turned
                if (yield (point := clean + scale * (1 - inward) * turned)):
                    offset, accepted = point.clip(domain.low, domain.high) - clean, accepted + 1
            sideways = min(sideways * self._change(on_sphere / SPHERE_CHECKS, 0.25, 0.25), 1)
            inward = min(inward * self._change(accepted / WINDOW, 0.1, 0.25), 0.5)

    def _change(self, rate: float, low: float, high: float) -> float:
        return self.adaptation if rate > high else 1 / self.adaptation if rate < low else 1
