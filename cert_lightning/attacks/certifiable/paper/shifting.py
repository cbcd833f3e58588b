"""The paper's geometric shifting (Algorithms 5 to 7)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.special import ndtri
from torch import Generator, Tensor

from cert_lightning.attacks.certifiable.paper.rpq import ParallelQuery
from cert_lightning.certify.noise import Noise
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.certify.shift import is_exact, longest_step, shifted_bound
from cert_lightning.query.attack import Steps

ESTIMATE_LEVEL = 0.2  # a step that is too long costs queries, never soundness: the certifier comes after


@dataclass(frozen=True)
class GeometricShifting:
    """Moves along the boundary toward the input, by steps that Theorem 1 allows.

    Args:
        rounds: The most shifts (N_h).
        least_step: A shorter shift, in units of the noise's sigma, ends the search (e_s / sigma).
        tolerance: How near to p the bound after a shift must come (e).
        direction_steps: Ascent steps that find the direction (M).
        direction_step_size: The size of each (eta').
    """

    rounds: int = 72
    least_step: float = 0.1
    tolerance: float = 0.01
    direction_steps: int = 20
    direction_step_size: float = 0.05

    def run(self, query: ParallelQuery, center: Tensor) -> Steps[None]:
        """Shift until an RPQ fails or the step is too short. `query` remembers the centres that passed."""
        problem, noise, p = query.problem, query.certifier.noise, query.certifier.p
        generator = problem.stream("shifting")
        for _ in range(self.rounds + 1):
            if not query.affordable():
                return
            reading = yield from query.read(center)
            home = problem.clean - center
            if not (reading.passed and home.any()):
                return
            direction = self.direction(home, center - reading.failures, generator)
            step = self.step(noise, direction, reading.bound, p, generator)
            if step < self.least_step * noise.width:
                return
            center = problem.clean if home.norm() <= step else center + step * direction

    def direction(self, home: Tensor, escapes: Tensor, generator: Generator) -> Tensor:
        """The unit vector w that maximises cos(home, w) plus the mean of sin(escape, w)."""
        toward = F.normalize(home.flatten(), dim=0)
        if not len(escapes):
            return toward.view_as(home)
        away = F.normalize(escapes.flatten(1), dim=1)
        w = F.normalize(torch.randn(toward.shape, generator=generator), dim=0)
        visited = []
        for _ in range(self.direction_steps + 1):
            cosines = away @ w
            sines = (1 - cosines.square()).clamp(min=1e-12).sqrt()
            visited.append((float(sines.mean() + toward @ w), w))
            slope = toward - (cosines / sines) @ away / len(away)
            w = F.normalize(w + self.direction_step_size * (slope - (slope @ w) * w).sign(), dim=0)
        return max(visited, key=lambda pair: pair[0])[1].view_as(home)

    def step(self, noise: Noise, direction: Tensor, bound: float, p: float, generator: Generator) -> float:
        """The longest step along `direction` that keeps the bound at p."""
        gaussian_step = noise.width * float(ndtri(bound) - ndtri(p))
        if is_exact(noise):
            return gaussian_step
        samples = min(max(2 * chunk_rows(direction), 200), 20_000)
        return longest_step(
            lambda step: shifted_bound(noise, step * direction, bound, samples, ESTIMATE_LEVEL, generator),
            p,
            gaussian_step,
            self.tolerance,
        )
