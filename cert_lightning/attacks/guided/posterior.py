"""What the answers say about the model: how sensitive it is to each family of probes, and how far the boundary is."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

SLOPE = 1.5  # of the probit of a probe's effect passing a threshold, in the logarithm of the sensitivity
MOST_SURPRISE = 2.5  # in deviations


class Posterior:
    """A Gaussian over the logarithms of the sensitivities and, last, of the ray's length.

    Each answer is the sign of something linear in these, plus the probe's own effect, which is standard normal.
    It is in NumPy, which is quicker on a few dozen numbers.
    """

    def __init__(self, mean: Floats, covariance: Floats) -> None:
        self.mean, self.covariance = np.append(mean, 0.0), np.pad(covariance, (0, 1))
        self.prior = self.covariance.copy()
        self.sensitivities = self.mean[:-1]  # a view

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """Draws of the sensitivities."""
        size = len(self.sensitivities)
        root = np.linalg.cholesky(self.covariance[:-1, :-1] + 1e-6 * np.eye(size))
        return self.sensitivities + random.standard_normal((count, size)) @ root.T

    def observe_reach(self, families: Indices, log_length: float, rate: float, reached: NDArray[np.bool_]) -> None:
        """Whether probes passed a threshold. A sensitivity of 1 at a length of 1 passes it at this rate."""
        probits = SLOPE * (log_length + self.sensitivities[families]) + ndtri(rate)
        self._update(probits, SLOPE * self._rows(families), reached)

    def observe_effects(self, families: Indices, effects: Floats) -> None:
        """The changes that probes made to the margin, at a mean square of 1. They only rank the families."""
        rows = self._rows(families)
        rows = SLOPE * (rows - rows.mean(0))
        self._update(rows @ self.mean + ndtri(2 * ndtr(-1)), rows, np.abs(effects) > 1)

    def observe_sides(
        self, families: Indices, shifts: Floats, deviations: Floats, rate: float, fooled: NDArray[np.bool_]
    ) -> Floats:
        """Whether probes crossed the boundary. It returns each one's expected effect, in its own deviations.

        `shifts` from the length that gives `rate`, and the `deviations` of the effects, are shares of that length.
        """
        rows, aim = self._rows(families), ndtri(rate) * deviations.mean() / deviations
        probits = aim + shifts / deviations
        slopes = aim[:, None] * rows.mean(0) - probits[:, None] * rows
        slopes[:, -1] = -1 / deviations
        return self._update(probits, slopes, fooled)

    def set_length(self, length: float, doubt: float) -> None:
        self.mean[-1] = math.log(length)
        self.covariance[-1] = self.covariance[:, -1] = 0
        self.covariance[-1, -1] = doubt**2

    def forget(self, share: float, length_doubt: float) -> None:
        self.covariance += share * self.prior
        self.covariance[-1, -1] += length_doubt**2

    def _rows(self, families: Indices) -> Floats:
        return (families[:, None] == np.arange(len(self.mean))).astype(float)

    def _update(self, probits: Floats, slopes: Floats, outcomes: NDArray[np.bool_]) -> Floats:
        """The best linear update from a batch of signs, which keeps one surprising answer from doing much."""
        cross = self.covariance @ slopes.T
        shared = slopes @ cross
        spread = np.sqrt(1 + shared.diagonal())
        expected = (probits / spread).clip(-MOST_SURPRISE, MOST_SURPRISE)
        rates, densities = ndtr(expected), np.exp(-(expected**2) / 2) / (math.sqrt(2 * math.pi) * spread)
        among_outcomes = shared * densities * densities[:, None]
        np.fill_diagonal(among_outcomes, rates * (1 - rates))
        gain = np.linalg.inv(among_outcomes) * densities[:, None]
        effects: Floats = gain @ (outcomes - rates)
        self.mean += cross @ effects
        self.covariance -= cross @ (gain * densities) @ cross.T
        return effects
