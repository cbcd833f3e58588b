"""What the answers say about the model: how sensitive it is to each family of probes, and how far the boundary is."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dgesv, dpotrf

Floats = NDArray[np.float64]

SLOPE = 1.5  # of the probit of a probe's effect passing a threshold, in the logarithm of the sensitivity
MOST_SURPRISE = 2.5  # in deviations
NORMAL = NormalDist()
probit, _identity = NORMAL.inv_cdf, cache(np.eye)


class Posterior:
    """A Gaussian over the logarithms of the sensitivities and, last, of the ray's length.

    Each answer is the sign of something linear in these, plus the probe's own effect, which is standard normal.
    It is in lists and NumPy, which are quicker than torch on a few dozen numbers.
    """

    def __init__(self, mean: Floats, covariance: Floats) -> None:
        self.mean, self.covariance = np.append(mean, 0.0), np.pad(covariance, (0, 1))
        self.prior, self.jitter = self.covariance.copy(), 1e-6 * np.eye(len(mean))
        self.sensitivities = self.mean[:-1]  # a view

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """Draws of the sensitivities."""
        root, _ = dpotrf(self.covariance[:-1, :-1] + self.jitter)
        draws: Floats = self.sensitivities + random.standard_normal((count, len(root))).dot(root)
        return draws

    def observe_reach(self, families: list[int], log_length: float, rate: float, reached: list[bool]) -> None:
        """Whether probes passed a threshold. A sensitivity of 1 at a length of 1 passes it at this rate."""
        probits = [SLOPE * (log_length + each) + probit(rate) for each in self.of(families)]
        self._update(families, probits, SLOPE * np.eye(len(families)), reached)

    def observe_effects(self, families: list[int], effects: list[float]) -> None:
        """The changes that probes made to the margin, at a mean square of 1. They only rank the families."""
        slopes = SLOPE * (np.eye(len(families)) - 1 / len(families))
        probits = slopes.dot(self.of(families)) + probit(math.erfc(math.sqrt(0.5)))
        self._update(families, probits.tolist(), slopes, [abs(effect) > 1 for effect in effects])

    def observe_sides(
        self, families: list[int], shifts: list[float], deviations: list[float], rate: float, fooled: list[bool]
    ) -> list[float]:
        """Whether probes crossed the boundary. It returns each one's expected effect, in its own deviations.

        `shifts` from the length that gives `rate`, and the `deviations` of the effects, are shares of that length.
        """
        count, probits, slopes = len(families), [], []
        aim = probit(rate) * sum(deviations) / count
        for row, (shift, deviation) in enumerate(zip(shifts, deviations, strict=True)):
            probits.append((aim + shift) / deviation)
            slopes.append([aim / deviation / count] * count + [-1 / deviation])
            slopes[row][row] -= probits[row]
        return self._update([*families, -1], probits, np.array(slopes), fooled)

    def of(self, families: list[int]) -> list[float]:
        """The logarithms of their sensitivities."""
        return [self.mean.item(family) for family in families]

    def set_length(self, length: float, doubt: float) -> None:
        self.mean[-1] = math.log(length)
        self.covariance[-1] = self.covariance[:, -1] = 0
        self.covariance[-1, -1] = doubt**2

    def forget(self, share: float, length_doubt: float) -> None:
        self.covariance += share * self.prior
        self.covariance[-1, -1] += length_doubt**2

    def _update(self, unknowns: list[int], probits: list[float], slopes: Floats, outcomes: list[bool]) -> list[float]:
        """The best linear update from a batch of signs, which keeps one surprising answer from doing much.

        `slopes` has a row for each sign, and a column for each of the `unknowns` on which they depend.
        """
        columns = np.array(unknowns)
        cross = slopes.dot(self.covariance.take(columns, 0))
        among, surprises = cross.take(columns, 1).dot(slopes.T), []
        for row, (mean, outcome) in enumerate(zip(probits, outcomes, strict=True)):
            spread = math.sqrt(1 + among.item(row, row))
            expected = min(max(mean / spread, -MOST_SURPRISE), MOST_SURPRISE)
            rate, density = NORMAL.cdf(expected), NORMAL.pdf(expected) / spread
            among[row, row] = rate * (1 - rate) / density**2
            surprises.append((outcome - rate) / density)
        _, _, gain, _ = dgesv(among, _identity(len(among)))
        effects = gain.dot(np.array(surprises))
        self.mean += effects.dot(cross)
        self.covariance -= cross.T.dot(gain.dot(cross))
        return list(effects.tolist())
