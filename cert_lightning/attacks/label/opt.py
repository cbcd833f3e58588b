"""Opt (Cheng, Le, Chen, Yi, Zhang and Hsieh, 2019)."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.label.boundary_search import any_start, bisect, fools
from cert_lightning.attacks.vectors import TINY, shortest_probe, unit
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

LINE_STEPS = 15


@dataclass
class Opt(Baseline):
    """Minimises the distance to the boundary over directions, with gradients from differences of that distance.

    Args:
        rays: Random directions to start from.
        probes: Directions for each gradient.
        beta: The size of the change to the direction in each.
        step: The line search's first step.
    """

    rays: int = 100
    probes: int = 10
    beta: float = 0.005
    step: float = 0.2

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, step = problem.stream("attack"), self.step
        direction, distance = yield from self._start(problem, generator)
        while True:
            downhill = -unit((yield from self.gradient(problem, direction, distance, generator)))
            origin, improved = direction, False
            for _ in range(LINE_STEPS):  # double the step while that helps, or else quarter it until it does
                turned = self.normalised(origin + step * downhill)
                if (nearer := (yield from self._nearer(problem, turned, distance))) is not None:
                    direction, distance, improved, step = turned, nearer, True, min(2 * step, 4)
                elif improved:
                    break
                else:
                    step /= 4
            step = step / 2 if improved else self.step

    def gradient(self, problem: Problem, direction: Tensor, distance: float, generator: Generator) -> Moves[Tensor]:
        gradient = torch.zeros_like(direction)
        for _ in range(self.probes):
            change = unit(torch.randn(direction.shape, generator=generator))
            turned = self.normalised(direction + self.reach(problem, direction, distance) * change)
            gradient += change * ((yield from self._distance(problem, turned, distance)) - distance)
        return gradient

    def reach(self, problem: Problem, direction: Tensor, distance: float) -> float:
        """`beta`, or more if rounding would swallow that."""
        length = distance / self._unit(direction)
        return max(self.beta, shortest_probe(direction, problem.resolution) / max(length, TINY))

    def normalised(self, direction: Tensor) -> Tensor:
        """Back onto the unit sphere, or into the box inside it. Rescaling the box instead would stall at its edges."""
        side = self._unit(direction)
        return direction.clamp(-side, side) if self.norm == "linf" else unit(direction)

    def _unit(self, direction: Tensor) -> float:
        """The size, in the attack's norm, of a normalised direction."""
        return direction.numel() ** -0.5 if self.norm == "linf" else 1.0

    def _scaled(self, direction: Tensor) -> Tensor:
        return direction / max(self.size(direction), TINY)

    def _start(self, problem: Problem, generator: Generator) -> Moves[tuple[Tensor, float]]:
        best, distance = problem.clean, math.inf
        rays = [example - problem.clean for example in problem.examples]
        for ray in rays or (torch.randn(problem.clean.shape, generator=generator) for _ in range(self.rays)):
            if (nearer := (yield from self._nearer(problem, ray, min(distance, self.size(ray))))) is not None:
                best, distance = ray, nearer
        if distance == math.inf:
            best = (yield from any_start(problem)) - problem.clean
            distance = (yield from self._nearer(problem, best, self.size(best))) or self.size(best)
        return self._scaled(best) * self._unit(best), distance

    def _nearer(self, problem: Problem, direction: Tensor, limit: float) -> Moves[float | None]:
        """The distance to the boundary along a direction, if it is clearly less than `limit`."""
        ray, limit = self._scaled(direction), limit * (1 - 1e-4)
        if not (yield from fools(problem.clean.add(ray, alpha=limit))):
            return None
        return (yield from self._distance(problem, direction, limit, 0.01, 1e-5, beyond=True))

    def _distance(
        self,
        problem: Problem,
        direction: Tensor,
        guess: float,
        gap: float = 2e-4,
        precision: float = 1e-5,
        beyond: bool = False,
    ) -> Moves[float]:
        """Bracket the boundary by steps that grow from `gap`, then bisect. Both are shares of the `guess`."""
        ray = self._scaled(direction)

        def at(distance: float) -> Tensor:
            return problem.clean.add(ray, alpha=distance)

        beyond = beyond or (yield from fools(at(guess)))
        near = far = guess
        while gap < 4:
            near, far = far, guess / (1 + gap) if beyond else guess * (1 + gap)
            if (yield from fools(at(far))) != beyond:
                fails, works = (far, near) if beyond else (near, far)
                return (yield from bisect(at, fails, works, precision * guess))
            gap *= 3
        return far
