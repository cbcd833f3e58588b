"""The kinds of random direction that the search can try, and a bandit that learns which the model feels."""

import numpy as np
from numpy.typing import NDArray

from cert_lightning.attacks.certifiable.guided.rays import Rays
from cert_lightning.core.streams import numpy_stream


class Bandit:
    """Its choices are the basis's bands, numbered from 0, and after them the examples of the target class.

    The bandit is a softmax moved by the policy gradient. It is in NumPy, which is quicker on a dozen numbers.
    """

    def __init__(self, rays: Rays) -> None:
        self.dimensions, self.settings = rays.basis.dimensions, rays.settings
        self.bands = len(self.dimensions)
        self.examples = dict(enumerate(rays.problem.examples, self.bands))
        self.preferences = np.log([1 / self.bands] * self.bands + [1 / len(self.examples) for _ in self.examples])
        self.probed = np.zeros(self.bands)
        self.random = numpy_stream(rays.generator)

    def for_rays(self, count: int) -> NDArray[np.intp]:
        """Any choices, in rising order."""
        return self._draw(self.preferences, count)

    def for_probes(self, count: int) -> NDArray[np.intp]:
        """Bands alone. One that has had more probes than it has dimensions has little left to teach."""
        preferences = self.preferences[: self.bands]
        np.maximum(preferences, preferences.max() - self.settings.widest_lead, out=preferences)
        drawn = self._draw(preferences - 2 * np.log1p((self.probed / self.dimensions) ** 2), count)
        np.add.at(self.probed, drawn, 1)
        return drawn

    def reward(self, drawn: NDArray[np.intp], fooled: NDArray[np.bool_], learning_rate: float) -> None:
        np.add.at(self.preferences, drawn, learning_rate * (fooled - fooled.mean()))

    def _draw(self, log_odds: NDArray[np.float64], count: int) -> NDArray[np.intp]:
        return np.sort((log_odds + self.random.gumbel(size=(count, len(log_odds)))).argmax(1))
