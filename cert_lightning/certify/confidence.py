"""Confidence bounds on a success probability, for a number of samples that was fixed in advance."""

from scipy.special import betaincinv


def lower_bound(successes: int, samples: int, alpha: float) -> float:
    """The one-sided Clopper-Pearson bound, which is too high with probability at most `alpha`."""
    return float(betaincinv(successes, samples - successes + 1, alpha)) if successes else 0.0


def upper_bound(successes: int, samples: int, alpha: float) -> float:
    return 1 - lower_bound(samples - successes, samples, alpha)
