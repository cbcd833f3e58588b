"""Theorem 1: what is left of a success probability when the noise's centre moves.

By the Neyman-Pearson lemma, the set of a given probability that loses most is the one where the likelihood
ratio of the moved noise to the original is lowest. Its probability after the move bounds that of any other.
"""

from collections.abc import Callable

import torch
from scipy.special import bdtr, ndtr, ndtri
from torch import Generator, Tensor

from cert_lightning.certify import confidence
from cert_lightning.certify.noise import Gaussian, Noise
from cert_lightning.certify.sampler import chunks

TIE_WIDTH = 1e-9


def is_exact(noise: Noise) -> bool:
    return isinstance(noise, Gaussian)


def shifted_bound(noise: Noise, shift: Tensor, bound: float, samples: int, level: float, generator: Generator) -> float:
    """A lower bound on the success probability after `shift`, given `bound` before it.

    Gaussian noise has a closed form. For the others both distribution functions are estimated from `samples`
    draws, each with a margin, and the result is too high with probability at most `level`.
    """
    shift = shift[shift != 0].double()
    if not len(shift):
        return bound
    if is_exact(noise):
        return float(ndtr(ndtri(bound) - float(shift.norm()) / noise.width))

    def log_ratios(center: Tensor | float) -> Tensor:
        draws = (noise.sample((rows, len(shift)), generator).double() + center for rows in chunks(samples, shift))
        return torch.cat([(noise.log_density(z - shift) - noise.log_density(z)).sum(1) for z in draws])

    # The highest order statistic that is, with confidence, no higher than the ratio's `bound` quantile.
    rank = int((bdtr(range(samples), samples, bound) <= level / 2).sum())
    if rank == 0:
        return 0.0
    threshold = float(log_ratios(0.0).kthvalue(rank).values)
    below = int((log_ratios(shift) < threshold - TIE_WIDTH).sum())  # ties count as failures
    return confidence.lower_bound(below, samples, level / 2)


def longest_step(bound_after: Callable[[float], float], p: float, guess: float, tolerance: float) -> float:
    """The longest step found whose bound is still p or more; the search ends within `tolerance` of p."""
    safe, unsafe, step = 0.0, float("inf"), guess
    for _ in range(12):
        bound = bound_after(step)
        if p <= bound <= p + tolerance:
            return step
        safe, unsafe = (step, unsafe) if bound > p else (safe, step)
        step = min(2 * safe or unsafe, (safe + unsafe) / 2)
    return safe
