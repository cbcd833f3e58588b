"""The default search, on models whose nearest boundary is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SHAPE, Halfspace, grey

import cert_lightning as cl
from cert_lightning.data import CIFAR10
from cert_lightning.folders.migration import CERTIFIABLE, upgraded_settings


def mean_center(model, budget, shape=SHAPE, count=8, **options):
    records = cl.evaluate(model, *grey(count, shape), attack=cl.attacks.Certifiable(**options), budget=budget)
    assert {record.status for record in records} == {"success"}
    return sum(record.center_distance for record in records) / count


def test_it_approaches_the_optimum_as_the_budget_grows():
    """The plane is 0.2 away, and a centre at rate 0.1 can be 1.28 sigma short of it."""
    small, medium, large = (mean_center(Halfspace(), budget) for budget in (150, 600, 4000))
    assert small > medium > large > 0.2 - 1.28 * 0.025
    assert large < 0.3
    assert medium < mean_center(Halfspace(), 3000, search="paper") / 3


@pytest.mark.parametrize("shape", [(1, 9, 13), (3, 5, 2), (3, 1, 1), (1, 1, 40), (300,), (1,)], ids=str)
def test_it_works_for_any_shape(shape):
    assert mean_center(Halfspace(shape, gap=0.1), 800, shape, count=2) < 0.4


@pytest.mark.parametrize("p", [0.01, 0.5, 0.9, 0.99])
def test_it_works_for_any_p(p):
    model = Halfspace()
    for record in cl.evaluate(model, *grey(1), attack=cl.attacks.Certifiable(p), budget=5000):
        assert model.true_rate(record.certificate.center, 0.025) >= p
        assert record.center_distance < 0.8


@pytest.mark.parametrize(
    "noise",
    [cl.noise.Laplace(0.02), cl.noise.Cauchy(0.001), cl.noise.HyperbolicSecant(0.02), cl.noise.GeneralizedNormal(0.02)],
    ids=repr,
)
def test_it_works_for_every_noise_family(noise):
    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=cl.attacks.Certifiable(noise=noise))
    assert record.center_distance < 0.6
    assert cl.verify(record.certificate, Halfspace(), samples=4000, seed=0).verdict == "confirmed"


@pytest.mark.parametrize("surrogate", [None, Halfspace()], ids=["labels", "surrogate"])
def test_every_query_carries_fresh_noise_of_the_certified_scale(surrogate):
    """Two queries with independent noise are about sigma sqrt(2d) apart, wherever their centres are."""
    seen = []

    def model(inputs):
        seen.extend(inputs.flatten(1))
        return Halfspace()(inputs)

    attack = cl.attacks.Certifiable(surrogate=surrogate)
    (record,) = cl.evaluate(model, *grey(1), attack=attack, budget=400, referee_samples=0)
    queries = torch.stack(seen[-4 - record.queries : -4])  # without the first checks, the screening and the referee
    assert torch.pdist(queries).min() > 0.75 * 0.025 * (2 * 192) ** 0.5


def test_wide_noise_is_certified_at_the_input_in_few_queries():
    attack = cl.attacks.Certifiable(p=0.9, noise=cl.noise.Gaussian(0.25))
    (record,) = cl.evaluate(lambda inputs: inputs.std((1, 2, 3)) > 0.1, *grey(1), attack=attack, budget=5000)
    assert (record.center_distance, record.status) == (0, "success")
    assert record.queries < 120


def test_a_targeted_goal_is_reached_from_an_example():
    """Class 2 lies beyond a plane, but only near the input's ball: random rays land in class 1."""
    plane = Halfspace(gap=0.6)

    def model(inputs):
        far = (inputs - 0.5).flatten(1).norm(dim=1) > 2
        return torch.where(far, 1, 2 * plane(inputs).argmax(1))

    example = 0.5 + 0.9 * plane.normal + 1.5 * Halfspace(seed=1).normal
    for record in cl.evaluate(model, *grey(2), targets=2, examples=(example[None], [2]), budget=2000):
        assert (record.status, record.adversarial_label) == ("success", 2)
        assert record.center_distance < 1.2


def test_a_surrogate_helps_as_far_as_it_is_right_and_a_useless_one_does_no_harm():
    def features(inputs):
        return (30 * Halfspace(gap=0).margin(inputs)).exp()[:, None]

    alone = mean_center(Halfspace(), 300, count=12)
    assert mean_center(Halfspace(), 300, surrogate=Halfspace()) < 0.23
    assert mean_center(Halfspace(), 300, surrogate=features) < 0.7 * alone
    assert mean_center(Halfspace(), 300, count=12, surrogate=Halfspace(seed=9)) < 1.1 * alone


@given(st.integers(4, 200), st.sampled_from([0.01, 0.1]), st.floats(0, 1), st.booleans())
def test_it_ends_by_itself_within_any_budget(budget, p, gap, guided):
    attack = cl.attacks.Certifiable(p, surrogate=Halfspace(seed=1) if guided else None)
    (record,) = cl.evaluate(Halfspace(gap=gap), *grey(1), attack=attack, budget=budget, referee_samples=0)
    assert record.status in ("success", "abstained")
    assert record.rpqs is not None  # a search that the ledger cuts off reports none
    assert record.queries <= budget


def test_results_name_the_surrogate():
    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=cl.attacks.Certifiable(surrogate=Halfspace()), budget=100)
    assert record.surrogate == "Halfspace"


def test_a_surrogate_without_gradients_is_refused():
    attack = cl.attacks.Certifiable(surrogate=lambda inputs: Halfspace()(inputs).argmax(1))
    with pytest.raises(cl.UsageError, match="the surrogate gives no gradient"):
        cl.evaluate(Halfspace(), *grey(1), attack=attack)


def test_on_real_images_it_is_three_times_nearer_than_the_papers(real_data):
    model = cl.load(real_data / "models" / "cifar10_resnet20.safetensors", "resnet20")
    inputs = next(iter(CIFAR10(real_data, ids=list(range(6))).test_dataloader()))
    guided, paper = (
        sum(record.center_distance for record in cl.evaluate(model, *inputs, attack=attack, budget=450))
        for attack in (cl.attacks.Certifiable(), cl.attacks.Certifiable(search="paper"))
    )
    assert guided < paper / 3


def test_a_stored_run_that_names_the_search_without_settings_resumes(tmp_path):
    stored = {
        "model.attack.class_path": CERTIFIABLE,
        "model.attack.search.class_path": "cert_lightning.attacks.GuidedSearch",
    }
    current = stored | {"model.attack.search.batch": 4}
    assert upgraded_settings({"format": 1, "settings": stored}, current, tmp_path) == current
    assert upgraded_settings({"format": 2, "settings": stored}, current, tmp_path) != current
