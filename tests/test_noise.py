"""Each family's sampler, density and shift, against scipy and numerical integration."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

import cert_lightning as cl
from cert_lightning.certify.shift import longest_step, shifted_bound
from cert_lightning.core.streams import stream


def with_std(law, sigma, *shape):
    return law(*shape, scale=sigma / law(*shape).std())


FAMILIES = [
    (cl.noise.Gaussian(0.25), stats.norm(scale=0.25)),
    (cl.noise.Laplace(0.25), with_std(stats.laplace, 0.25)),
    (cl.noise.Cauchy(0.1), stats.cauchy(scale=0.1)),
    (cl.noise.HyperbolicSecant(0.25), with_std(stats.hypsecant, 0.25)),
    (cl.noise.GeneralizedNormal(0.25, 1.5), with_std(stats.gennorm, 0.25, 1.5)),
    (cl.noise.GeneralizedNormal(0.25, 3.0), with_std(stats.gennorm, 0.25, 3.0)),
]
each_family = pytest.mark.parametrize(("noise", "law"), FAMILIES, ids=[repr(noise) for noise, _ in FAMILIES])


@each_family
def test_samples_follow_the_law(noise, law):
    samples = noise.sample((200_000,), stream(0))
    assert samples.isfinite().all()
    assert stats.kstest(samples, law.cdf).pvalue > 0.001
    assert torch.equal(samples, noise.sample((200_000,), stream(0)))


@each_family
def test_log_density_differs_from_scipys_by_a_constant(noise, law):
    values = torch.linspace(-2, 2, 101, dtype=torch.float64)
    assert np.ptp(noise.log_density(values).numpy() - law.logpdf(values)) < 1e-8


def worst_case_by_integration(law, shift, bound):
    """Fill a set of probability `bound` with the grid cells that keep the least mass after the shift."""
    edges = law.ppf(np.linspace(0, 1, 801))
    after = np.outer(*(np.diff(law.cdf(edges - offset)) for offset in shift)).ravel()
    return np.sort(after)[: round(bound * len(after))].sum()


@each_family
@pytest.mark.parametrize("bound", [0.4, 0.95])
def test_shifted_bound_is_just_below_the_true_worst_case(noise, law, bound):
    shift = [0.08, -0.05]
    truth = worst_case_by_integration(law, shift, bound)
    found = shifted_bound(noise, torch.tensor(shift), bound, 200_000, 1e-4, stream(1))
    assert found <= truth + 5e-4
    if not isinstance(noise, cl.noise.Laplace):  # its ratio has atoms, which are given away whole
        assert found > truth - 0.015


def test_ties_in_the_likelihood_ratio_fall_on_the_safe_side():
    """In one dimension, half of Laplace noise shares the lowest ratio."""
    noise, law = FAMILIES[1]
    for bound in (0.3, 0.55, 0.9):
        truth = law.cdf(law.ppf(bound) - 0.1)
        found = shifted_bound(noise, torch.tensor([0.1]), bound, 100_000, 1e-4, stream(2))
        assert found <= truth
    assert shifted_bound(noise, torch.tensor([0.1]), 0.55, 100_000, 1e-4, stream(2)) > 0.3


def test_an_estimated_shift_is_too_high_no_more_often_than_its_level():
    noise, law = FAMILIES[3]
    truth = law.cdf(law.ppf(0.6) - 0.1)  # the ratio is monotone, so the worst set is a half-line
    found = [shifted_bound(noise, torch.tensor([0.1]), 0.6, 100, 0.2, stream(seed)) for seed in range(300)]
    assert np.mean(np.array(found) > truth) <= 0.2
    assert np.mean(found) > truth - 0.2


@pytest.mark.parametrize("guess", [0.01, 1.0, 30.0])
def test_longest_step_ends_on_the_safe_side(guess):
    step = longest_step(lambda step: math.exp(-step), 0.5, guess, tolerance=0.01)
    assert 0.5 <= math.exp(-step) <= 0.52


@pytest.mark.parametrize("sigma", [0, -1, math.nan, math.inf])
def test_an_impossible_scale_is_refused(sigma):
    with pytest.raises(cl.UsageError, match="sigma must be a positive number"):
        cl.noise.Laplace(sigma)
