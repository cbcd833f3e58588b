"""False certificates stay within alpha. A large alpha makes a fault visible in a few hundred runs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import Halfspace, grey

import cert_lightning as cl
from cert_lightning.attacks.certifiable.certifier import level_of_try
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.certify import confidence
from cert_lightning.certify.sampler import Sampler, usual_steps
from cert_lightning.certify.sequential import SequentialTest

ALPHA, P, RUNS = 0.2, 0.1, 200
TINY = (1, 4, 4)
SEARCHES = ["guided", "paper"]


class Coin:
    """Is fooled at random at a fixed rate, by anything but the grey image. It is quick on a single row."""

    def __init__(self, rate):
        self.rate, self.random = rate, np.random.default_rng(0)

    def __call__(self, inputs):
        rows = inputs.numpy().reshape(inputs.shape[0], -1).tolist()
        return np.array([self.random.random() < self.rate and set(row) != {0.5} for row in rows], np.int64)


def is_within_alpha(false_claims, runs=RUNS):
    return stats.binomtest(false_claims, runs, ALPHA, alternative="greater").pvalue > 0.01


def certificates(model, search, budget, runs=RUNS, **settings):
    attack = cl.attacks.Certifiable(P, alpha=ALPHA, search=search, **settings)
    records = cl.evaluate(model, *grey(runs, TINY), attack=attack, budget=budget, referee_samples=0, batch_size=256)
    assert all(record.attacked for record in records)
    return [record.certificate for record in records if record.certificate]


class Stubborn(Search):
    """Tries the same centre until the budget ends, which is the hardest use of the certifier."""

    def run(self, certifier, surrogate):
        while certifier.problem.remaining() > 50:
            if certificate := (yield from certifier.test(certifier.problem.clean, 0.3, limit=100)):
                return certificate
        return None


class Naive(cl.attacks.Attack):
    """Claims p as soon as any one RPQ's Clopper-Pearson bound reaches it."""

    claims = 0

    def run(self, problem):
        sampler, generator = (
            Sampler(problem.clean, problem.clean, problem.domain, usual_steps(cl.noise.Gaussian(0.025))),
            problem.stream("rpq"),
        )
        while problem.remaining() >= 50:
            successes = int(problem.goal.met((yield sampler.draw(50, generator))).sum())
            if confidence.lower_bound(successes, 50, ALPHA) >= P:
                self.claims += 1
                return


@pytest.mark.parametrize("search", [*SEARCHES, Stubborn()], ids=[*SEARCHES, "stubborn"])
def test_a_model_fooled_just_less_often_than_p_is_rarely_certified(search):
    assert is_within_alpha(len(certificates(Coin(0.099), search, budget=200 if search == "guided" else 600)))


def test_a_naive_repeated_test_fails_the_same_check():
    naive = Naive()
    cl.evaluate(Coin(0.099), *grey(RUNS, TINY), attack=naive, budget=600)
    assert not is_within_alpha(naive.claims)


@pytest.mark.parametrize("search", SEARCHES)
def test_an_easy_model_is_certified(search):
    assert len(certificates(Coin(0.5), search, budget=600, runs=20)) == 20


@pytest.mark.parametrize("search", SEARCHES)
def test_claims_about_a_linear_model_hold(search):
    model = Halfspace(TINY, gap=0.1)
    issued = certificates(model, search, budget=250 if search == "guided" else 500, runs=100)
    rates = np.array([model.true_rate(certificate.center, 0.025) for certificate in issued])
    assert len(issued) >= 95
    assert is_within_alpha(int((rates < P).sum()), 100)
    assert is_within_alpha(int((rates < [certificate.lower_bound for certificate in issued]).sum()), 100)
    assert np.median(rates) < 0.4  # the search pressed toward p, where a fault would show


def test_a_bounded_sampler_fooled_just_less_often_than_p_is_rarely_certified():
    """The search goes on trying until its budget is spent."""
    assert is_within_alpha(len(certificates(Coin(0.099), "guided", 200, runs=80, norm="linf", epsilon=0.2)), 80)


@pytest.mark.parametrize(
    ("settings", "gap"),
    [
        ({"norm": "l2", "epsilon": 0.1}, 0.087),
        ({"norm": "linf", "epsilon": 0.03}, 0.065),
        ({"norm": "linf", "epsilon": 0.03, "feedback": "scores"}, 0.065),
        ({"feedback": "scores"}, 0.1),
    ],
    ids=["l2", "linf", "linf-scores", "scores"],
)
def test_claims_hold_within_a_bound_and_from_scores(settings, gap):
    """The plane is barely in reach, so many centres have rates near p. Projection leaves no closed form for them."""
    model, generator = Halfspace(TINY, gap=gap), torch.Generator()
    issued = certificates(model, "guided", 200, runs=40, **settings)
    rates = np.array([(model.margin(each.sampler.draw(4000, generator)) > 0).double().mean() for each in issued])
    assert len(issued) >= 12
    assert is_within_alpha(int((rates < [certificate.lower_bound for certificate in issued]).sum()), 40)
    assert rates.min() < 0.4


def test_the_certifier_counts_labels_that_the_logarithms_of_the_scores_would_confuse():
    """Class 1 always wins, by the least amount that float32 can hold."""
    scores = torch.full((12,), 0.08)
    scores[:2] = 0.1
    scores[1] = scores[1].nextafter(torch.tensor(1.0))
    assert scores.log().argmax() == 0
    attack = cl.attacks.Certifiable(feedback="scores")
    target = cl.targets.Function(lambda inputs: scores.expand(len(inputs), -1), output="probabilities")
    (record,) = cl.evaluate(target, grey(1, TINY)[0], attack=attack, budget=100, referee_samples=0)
    assert (record.status, record.certificate) == ("abstained", None)


@pytest.mark.parametrize(("p", "expected"), [(0.1, 0.15), (0.1, 0.6), (0.9, 0.97)])
def test_the_exact_chance_of_ever_passing_at_rate_p_is_within_the_level(p, expected):
    """Follows the whole distribution of success counts, looking after every sample."""
    test, alive, passed = SequentialTest(p, 0.05, expected), np.ones(1), 0.0
    for test.samples in range(1, 501):
        alive = np.convolve(alive, [1 - p, p])
        for test.successes in np.flatnonzero(alive):
            if test.passed:
                passed, alive[test.successes] = passed + alive[test.successes], 0
    assert 0.01 < passed <= 0.05


@given(st.floats(0.01, 0.99), st.floats(1e-6, 0.5), st.floats(0, 1), st.integers(0, 200), st.integers(0, 200))
def test_the_sequential_bound_is_consistent(p, level, expected, successes, failures):
    test = SequentialTest(p, level, expected)
    test.add(successes, successes + failures)
    assert test.passed == (test.lower_bound() >= p)
    assert test.lower_bound() <= confidence.lower_bound(successes, successes + failures, level) + 1e-9
    test.add(needed := test.fewest_to_pass(), needed)
    assert test.passed


@given(st.integers(0, 300), st.integers(1, 300))
def test_clopper_pearson_agrees_with_scipy(successes, failures):
    interval = stats.binomtest(successes, successes + failures).proportion_ci(0.998)
    assert confidence.lower_bound(successes, successes + failures, 0.001) == pytest.approx(interval.low, abs=1e-9)
    assert confidence.upper_bound(successes, successes + failures, 0.001) == pytest.approx(interval.high, abs=1e-9)


def test_the_levels_of_all_tries_sum_to_alpha():
    assert 0.999 * ALPHA < sum(level_of_try(ALPHA, attempt) for attempt in range(1, 10_000)) <= ALPHA


def test_alpha_can_be_shared_among_the_inputs():
    attack = cl.attacks.Certifiable(alpha=0.01, share_alpha=True)
    records = cl.evaluate(Coin(0.9), *grey(5), attack=attack)
    assert [record.certificate.alpha for record in records] == pytest.approx([0.002] * 5)
