"""An anytime-valid test that a success probability exceeds p.

The evidence against a rate is the chance of the answers so far under a Beta mixture of rates, divided by
their chance under that rate. At the true rate it is a martingale of mean 1, so by Ville's inequality it ever
reaches 1 / level with probability at most `level`, whenever we look and whatever makes us stop.
"""

import math
from itertools import count

from scipy.special import rel_entr


class SequentialTest:
    """`expected` is a guess at the true rate. It changes how soon the test passes, and never its validity."""

    def __init__(self, p: float, level: float, expected: float) -> None:
        self.p, self.level = p, level
        self.successes = self.samples = 0
        mean = p + (1 - p) * min(max((expected - p) / (1 - p), 0.05), 0.95)
        weight = max(2.0, 4 * mean * (1 - mean) / (mean - p) ** 2)  # p lies two deviations below the mean
        self._prior = mean * weight, (1 - mean) * weight
        self._log_prior = _log_beta(*self._prior)

    def add(self, successes: int, samples: int) -> None:
        self.successes += successes
        self.samples += samples

    @property
    def passed(self) -> bool:
        return self._refutes(self.p, self.successes, self.samples)

    def fewest_to_pass(self) -> int:
        """The samples still needed if every one succeeds. Asking for that many at once wastes none."""
        return next(more for more in count() if self._refutes(self.p, self.successes + more, self.samples + more))

    def could_pass(self, more: int, optimism: float) -> bool:
        """Whether `more` samples would do, at a rate `optimism` deviations above the posterior mean."""
        weight = sum(self._prior) + self.samples
        mean = (self._prior[0] + self.successes) / weight
        rate = min(1.0, mean + optimism * math.sqrt(mean * (1 - mean) / (weight + 1)))
        return self._refutes(self.p, self.successes + rate * more, self.samples + more)

    def lower_bound(self) -> float:
        """The highest rate that the evidence refutes from below. It holds at any stopping time."""
        refuted, standing = self.p if self.passed else 0.0, 1.0
        for _ in range(40):
            middle = (refuted + standing) / 2
            if self._refutes(middle, self.successes, self.samples):
                refuted = middle
            else:
                standing = middle
        return refuted

    def _refutes(self, rate: float, successes: float, samples: int) -> bool:
        failures, (a, b) = samples - successes, self._prior
        mixture = _log_beta(a + successes, b + failures) - self._log_prior
        log_evidence = mixture - successes * math.log(rate) - failures * math.log1p(-rate)
        return successes > rate * samples and log_evidence >= -math.log(self.level)


def flawless_samples(p: float, level: float) -> int:
    """No test passes on fewer."""
    return math.ceil(math.log(level) / math.log(p))


def typical_samples(rate: float, p: float, level: float) -> float:
    """About how long the test runs when the true rate is above p. The 1 pays for not knowing the rate."""
    return (1 - math.log(level)) / float(rel_entr(rate, p) + rel_entr(1 - rate, 1 - p))


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
