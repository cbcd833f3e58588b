"""The families of directions that the search can try, and the choice among them."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import block_diag
from torch import Tensor

from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.attacks.guided.posterior import Indices, Posterior
from cert_lightning.attacks.guided.rays import Ray, Rays
from cert_lightning.attacks.guided.transfer import Transfer
from cert_lightning.core.streams import numpy_stream


class Families:
    """The domain's, numbered from 0, and after them each surrogate's gradients. Thompson sampling chooses."""

    def __init__(self, rays: Rays, surrogate: Surrogate | None) -> None:
        problem, self.settings = rays.problem, rays.settings
        self.basis = basis = rays.domain.probe_basis(rays.clean, rays.generator, from_example=bool(problem.examples))
        self.transfers = [
            Transfer(member, rays, augment)
            for member in (surrogate.members if surrogate else [])
            for augment in (None, *basis.augmentations)
        ]
        self.random = numpy_stream(rays.generator)

        each = np.ones(len(self.transfers))
        self.starts, self.turns = np.r_[basis.starts, each > 0], np.r_[basis.turns, each > 0]
        self.prior = np.r_[basis.prior, self.settings.surrogate_prior * each]
        covariance = block_diag(basis.covariance, (np.diag(each) + 1) / 2)
        self.posterior = Posterior(self.prior, covariance + 0.6 * np.outer(self.starts, self.starts))

    def for_rays(self, count: int) -> Indices:
        return self._choose(count, self.starts)

    def rays(self, families: Indices, length: float) -> Tensor:
        own = families[families < len(self.basis.prior)]
        directions = [self.basis.draw(own)] if len(own) else []
        directions += [self._transfer(family).ray(length)[None] for family in families[len(own) :]]
        return torch.cat(directions)

    def probes(self, count: int, ray: Ray) -> tuple[Indices, Tensor]:
        """Families in a random order, and a probe of each."""
        families = self._choose(count, self.turns)
        own = families[families < len(self.basis.prior)]
        probes = [self.basis.draw(own, ray.direction)] if len(own) else []
        for family, rows in zip(*np.unique(families[len(own) :], return_counts=True), strict=True):
            probes.append(self._transfer(family).probes(int(rows), ray))
        order = self.random.permutation(count)
        return families[order], torch.cat(probes)[torch.from_numpy(order)]

    def _transfer(self, family: int) -> Transfer:
        return self.transfers[family - len(self.basis.prior)]

    def _choose(self, count: int, allowed: NDArray[np.bool_]) -> Indices:
        """In rising order."""
        draws = np.where(allowed, self.posterior.sample(count, self.random), -np.inf)
        return np.sort((draws + self.settings.temperature * self.random.gumbel(size=draws.shape)).argmax(1))
