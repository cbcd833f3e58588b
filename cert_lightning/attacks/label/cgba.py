"""CGBA (Reza, Rahmati, Wu and Dai, 2023)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.dct import smooth_noise
from cert_lightning.attacks.label.boundary_search import bisect, estimate_normal, near_start, semicircle, to_boundary
from cert_lightning.attacks.vectors import TINY
from cert_lightning.domains.image import Images
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

TOLERANCE = 1e-4


@dataclass
class CGBA(Baseline):
    """Estimates the boundary's normal, and follows a semicircle toward it until it meets the boundary again.

    Args:
        probes: For the first estimate. They grow with the root of the round.
        sigma: The probes' standard deviation.
        frequencies: Of an image's probes, along each side. By default a quarter of the side, and at least 32.
    """

    norms = ("l2",)

    probes: int = 30
    sigma: float = 2e-4
    frequencies: int | None = None

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        draw = smooth_probes(problem, self.sigma, self.frequencies)
        point = yield from to_boundary(problem, (yield from near_start(problem)), TOLERANCE)
        for round_ in count(1):
            normal = yield from estimate_normal(problem, point, round(self.probes * round_**0.5), draw)
            path = semicircle(problem, point, normal)
            precision = TOLERANCE / max(self.size(point - problem.clean), TINY)
            point = problem.domain.clip(path((yield from bisect(path, math.pi / 2, 0, precision))))


def smooth_probes(problem: Problem, sigma: float, frequencies: int | None) -> Callable[[int], Tensor]:
    """Draws so many probes. An image's keep only its low frequencies."""
    generator, clean = problem.stream("attack"), problem.clean
    is_image = isinstance(problem.domain, Images)
    kept = (frequencies or max(32, max(clean.shape[1:]) // 4)) if is_image else None
    return lambda rows: smooth_noise(rows, clean, kept, generator).mul_(sigma)
