"""TtBA, the two-third bridge attack (2025)."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.label.boundary_search import bisect, estimate_normal, fools, near_start, to_boundary
from cert_lightning.attacks.label.cgba import smooth_probes
from cert_lightning.attacks.vectors import unit
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

TOLERANCE = 1e-4
BRIDGE_TOLERANCE = 1e-3


@dataclass
class TtBA(Baseline):
    """Turns toward the boundary's normal, by about two thirds of the most that still fools at the same distance.

    Args:
        probes: For the first estimate of the normal. They grow with the root of the round.
        sigma: The probes' standard deviation.
        frequencies: Of an image's probes, along each side. By default a quarter of the side, and at least 32.
    """

    norms = ("l2",)

    probes: int = 30
    sigma: float = 3e-4
    frequencies: int | None = None

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        draw = smooth_probes(problem, self.sigma, self.frequencies)
        point = yield from to_boundary(problem, (yield from near_start(problem)), TOLERANCE)
        for round_ in count(1):
            normal = yield from estimate_normal(problem, point, round(self.probes * round_**0.5), draw)
            bridge = _bridge(problem, point, normal)
            farthest = yield from bisect(bridge, 1, 0, BRIDGE_TOLERANCE)
            turned = bridge(_turn(farthest))
            if (yield from fools(turned)):
                point = yield from to_boundary(problem, turned, TOLERANCE)


def _bridge(problem: Problem, point: Tensor, normal: Tensor) -> Callable[[float], Tensor]:
    """Points as far from the input as `point` is, by the weight of the normal in their direction."""
    offset = point - problem.clean
    along, distance = unit(offset), offset.norm()
    return lambda weight: problem.domain.clip(problem.clean + distance * unit(along.lerp(normal, weight)))


def _turn(farthest: float) -> float:
    """A short bridge means a sharply curved boundary, whose nearest point lies toward the bridge's end."""
    if farthest <= 0.1:
        return 0.9 * farthest
    return float(np.interp(farthest, [0.1, 0.2, 1], [0.09, 0.2 * 2 / 3, 2 / 3]))
