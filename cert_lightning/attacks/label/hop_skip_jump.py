"""HopSkipJump (Chen, Jordan and Wainwright, 2020)."""

from dataclasses import dataclass
from itertools import count

from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.dct import smooth_noise
from cert_lightning.attacks.label.boundary_search import MOST_BISECTIONS, any_start, estimate_normal, fools, to_boundary
from cert_lightning.attacks.vectors import units
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

MOST_PROBES = 10_000
FIRST_REACH = 0.1


@dataclass
class HopSkipJump(Baseline):
    """Estimates the boundary's normal, steps along it, and bisects back to the boundary.

    Args:
        probes: For the first estimate. They grow with the root of the round.
        gamma: Scales the bisection's tolerance and the probes' reach together.
    """

    probes: int = 100
    gamma: float = 1.0

    def frequencies_for(self, clean: Tensor) -> int | None:
        return None

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, clean, frequencies = problem.stream("attack"), problem.clean, self.frequencies_for(problem.clean)
        precision = self.gamma / clean.numel() ** (2 if self.norm == "linf" else 1.5)
        outside = yield from any_start(problem)
        for round_ in count(1):
            point = yield from to_boundary(problem, outside, precision * self.size(outside - clean), self.norm)
            distance = self.size(point - clean)
            reach = FIRST_REACH if round_ == 1 else self.gamma * distance / clean.numel()

            def draw(rows: int, reach: float = reach) -> Tensor:
                return units(smooth_noise(rows, clean, frequencies, generator)).mul_(reach)

            probes = min(round(self.probes * round_**0.5), MOST_PROBES)
            direction = self.steepest((yield from estimate_normal(problem, point, probes, draw)))
            outside = point
            for halvings in range(MOST_BISECTIONS):
                stepped = problem.domain.clip(point + distance / round_**0.5 / 2**halvings * direction)
                if (yield from fools(stepped)):
                    outside = stepped
                    break
