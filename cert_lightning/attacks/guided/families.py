"""The families of directions that the search can try, and the choice among them."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.attacks.guided.posterior import Posterior
from cert_lightning.attacks.guided.rays import Ray, Rays
from cert_lightning.attacks.guided.transfer import Transfer
from cert_lightning.core.arrays import Values
from cert_lightning.core.streams import numpy_stream


class Families:
    """The domain's, numbered from 0, and after them each surrogate's gradients. Thompson sampling chooses."""

    def __init__(self, rays: Rays, surrogate: Surrogate | None) -> None:
        problem, self.settings, self.arrays = rays.problem, rays.settings, rays.arrays
        self.basis = basis = rays.domain.probe_basis(rays.clean, rays.seeds, from_example=bool(problem.examples))
        self.transfers = [
            Transfer(member, rays, augment)
            for member in (surrogate.members if surrogate else [])
            for augment in (None, *basis.augmentations)
        ]
        self.random = numpy_stream(rays.seeds)

        each = np.ones(len(self.transfers))
        self.starts, self.turns = np.r_[basis.starts, each > 0], np.r_[basis.turns, each > 0]
        self.prior = np.r_[basis.prior, self.settings.surrogate_prior * each]
        covariance = block_diag(basis.covariance, (np.diag(each) + 1) / 2)
        self.posterior = Posterior(self.prior, covariance + 0.6 * np.outer(self.starts, self.starts))

    def for_rays(self, count: int) -> list[int]:
        return self._choose(count, self.starts)

    def rays(self, families: list[int], length: float) -> Values:
        own = [family for family in families if family < len(self.basis.prior)]
        directions = [self.basis.draw(own)] if own else []
        directions += [self._transfer(family).ray(length)[None] for family in families[len(own) :]]
        return self.arrays.joined(directions)

    def probes(self, count: int, ray: Ray) -> tuple[list[int], Values]:
        """Families, and a probe of each."""
        families = self._choose(count, self.turns)
        own = [family for family in families if family < len(self.basis.prior)]
        probes = [self.basis.draw(own, ray.direction)] if own else []
        probes += [self._transfer(family).probes(rows, ray) for family, rows in Counter(families[len(own) :]).items()]
        return families, self.arrays.joined(probes)

    def _transfer(self, family: int) -> Transfer:
        return self.transfers[family - len(self.basis.prior)]

    def _choose(self, count: int, allowed: NDArray[np.bool_]) -> list[int]:
        """In rising order."""
        draws = np.where(allowed, self.posterior.sample(count, self.random), -np.inf)
        return sorted((draws + self.random.gumbel(0, self.settings.temperature, draws.shape)).argmax(1).tolist())
