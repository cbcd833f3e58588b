"""Rays from the clean input, and noisy queries along them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.guided.settings import Settings
from cert_lightning.query.attack import Steps


@dataclass(frozen=True, eq=False)
class Ray:
    direction: Tensor  # of unit length
    length: float


class Rays:
    """The search's only way to query, so every query carries fresh noise of the certified kind."""

    def __init__(self, certifier: Certifier, settings: Settings) -> None:
        self.settings = settings
        problem = self.problem = certifier.problem
        self.certifier, self.noise, self.p = certifier, certifier.noise, certifier.p
        self.clean, self.goal, self.domain = problem.clean, problem.goal, problem.domain
        self.remaining = problem.remaining
        self.generator = problem.stream("search")
        self.basis = self.domain.probe_basis(self.clean, self.generator, from_example=bool(problem.examples))
        self.diameter = (self.domain.high - self.domain.low) * self.clean.numel() ** 0.5
        self.first_length = settings.first_length * self.diameter

    def center(self, direction: Tensor, length: float) -> Tensor:
        return self.domain.clip(self.clean.add(direction, alpha=length))

    def labels(self, centers: Tensor) -> Steps[Tensor]:
        """One query around each centre."""
        self.certifier.rpqs += 1
        return (yield self.certifier.sampler.around(centers, self.generator))

    def confirm(self, centers: Tensor, repeats: int) -> Steps[tuple[Tensor, NDArray[np.bool_]]]:
        """Each centre's first label, and whether it met the goal `repeats` times running."""
        labels = yield from self.labels(centers)
        won = self.goal.met(labels).numpy()
        for _ in range(repeats - 1):
            if 0 < won.sum() <= self.remaining():
                won[won.nonzero()] = self.goal.met((yield from self.labels(centers[won]))).numpy()
        return labels, won

    def successes(self, center: Tensor, count: int) -> Steps[int]:
        labels = yield from self.labels(center.expand(count, *center.shape))
        return int(self.goal.met(labels).sum())
