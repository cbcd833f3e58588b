"""GeoDA (Rahmati, Moosavi-Dezfooli, Frossard and Dai, 2020)."""

from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.dct import smooth_noise
from cert_lightning.attacks.label.boundary_search import estimate_normal, fools, near_start, to_boundary
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

TOLERANCE = 1e-4
STRETCHES = (1, 1.1, 1.3, 1.7, 2.5, 4)


@dataclass
class GeoDA(Baseline):
    """Takes the boundary for a plane, and moves from the input along the sum of its estimated normals.

    Args:
        probes: For the first estimate.
        rate: The assumed rate of convergence. The probes grow by rate^(-2/3) a round.
        sigma: The probes' standard deviation.
        frequencies: Of the probes, along each side. By default a third of the side, and at least 30.
    """

    has_targeted_form = False
    needs_images = True

    probes: int = 70
    rate: float = 0.6
    sigma: float = 2e-4
    frequencies: int | None = None

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, clean = problem.stream("attack"), problem.clean
        frequencies = self.frequencies or max(30, max(clean.shape[1:]) // 3)

        def draw(rows: int) -> Tensor:
            return smooth_noise(rows, clean, frequencies, generator).mul_(self.sigma)

        point = yield from to_boundary(problem, (yield from near_start(problem)), TOLERANCE)
        normal = torch.zeros_like(clean)
        for round_ in count():
            # The last round is cut short, so that the budget still covers its line search.
            probes = min(round(self.probes * self.rate ** (-2 * min(round_, 30) / 3)), max(problem.remaining() - 25, 1))
            normal += probes**0.5 * (yield from estimate_normal(problem, point, probes, draw))
            offset = self.steepest(normal) * self.size(point - clean)
            for stretch in STRETCHES:
                if (yield from fools(outside := problem.domain.clip(clean + stretch * offset))):
                    point = yield from to_boundary(problem, outside, TOLERANCE)
                    break
