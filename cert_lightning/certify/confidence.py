"""Confidence bounds on a success probability, for a number of samples that was fixed in advance."""

from collections.abc import Sequence
from itertools import groupby
from math import comb

from scipy.special import betaincinv


def lower_bound(successes: int, samples: int, alpha: float) -> float:
    """The one-sided Clopper-Pearson bound, which is too high with probability at most `alpha`."""
    return float(betaincinv(successes, samples - successes + 1, alpha)) if successes else 0.0


def upper_bound(successes: int, samples: int, alpha: float) -> float:
    return 1 - lower_bound(samples - successes, samples, alpha)


def chance_of_so_few_runs(outcomes: Sequence[bool]) -> float:
    """Wald and Wolfowitz's exact test: small if successes come in streaks, as independent ones do not."""
    samples, successes = len(outcomes), sum(outcomes)
    runs = sum(key for key, _ in groupby(outcomes))
    ways = sum(comb(successes - 1, count - 1) * comb(samples - successes + 1, count) for count in range(1, runs + 1))
    return ways / comb(samples, successes) if successes else 1.0
