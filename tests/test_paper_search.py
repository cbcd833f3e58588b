"""Each of the paper's localisations, and its shifting."""

import pytest
import torch
from support import SHAPE, Halfspace, grey

import cert_lightning as cl
from cert_lightning.attacks import GeometricShifting, PaperSearch
from cert_lightning.core.streams import stream


def run(search, model=None, count=6, budget=6000, **settings):
    attack = cl.attacks.Certifiable(search=search, **settings)
    records = cl.evaluate(model or Halfspace(gap=0.1), *grey(count), attack=attack, budget=budget)
    assert {record.status for record in records} == {"success"}
    return records


def mean_center(records):
    return sum(record.center_distance for record in records) / len(records)


def test_bisection_and_shifting_each_bring_a_random_centre_nearer():
    random = run(PaperSearch("random", shifting=None))
    assert mean_center(run(PaperSearch("binary", shifting=None))) < 0.6 * mean_center(random)
    assert mean_center(run(PaperSearch("random"))) < 0.8 * mean_center(random)


def one_sided_features(inputs):
    return (30 * Halfspace(gap=0).margin(inputs)).exp()[:, None]


@pytest.mark.parametrize(("localization", "surrogate"), [("white-box", Halfspace()), ("sssp", one_sided_features)])
def test_gradient_localisation_finds_the_boundary_in_a_few_rpqs(localization, surrogate):
    attack = cl.attacks.Certifiable(search=PaperSearch(localization, tries=5), surrogate=surrogate)
    records = cl.evaluate(Halfspace(gap=0.1), *grey(6), attack=attack, budget=3000)
    # SSSP climbs away from the input's features on whichever side it starts, so only some runs cross the plane.
    record = next(record for record in records if record.certificate)
    assert record.center_distance < 0.15  # the plane is at 0.1; a random direction meets it near 1.4
    assert record.rpqs < 25


@pytest.mark.parametrize(
    "noise",
    [cl.noise.Laplace(0.05), cl.noise.Cauchy(0.005), cl.noise.HyperbolicSecant(0.05), cl.noise.GeneralizedNormal(0.05)],
    ids=repr,
)
def test_every_noise_family_shifts_and_is_upheld(noise):
    shifting = GeometricShifting(rounds=2)
    (still,), (shifted,) = (run(PaperSearch("random", option), count=1, noise=noise) for option in (None, shifting))
    assert shifted.center_distance < still.center_distance
    assert cl.verify(shifted.certificate, Halfspace(gap=0.1), seed=0).verdict == "confirmed"


def test_an_rpq_has_1000_samples_where_50_cannot_reach_p():
    assert PaperSearch().fewest_queries(0.87, 0.001) == 50
    assert PaperSearch().fewest_queries(0.88, 0.001) == 1000
    (record,) = run("paper", count=1, budget=30_000, p=0.9)
    assert Halfspace(gap=0.1).true_rate(record.certificate.center, 0.025) > 0.9


def test_shifting_ends_at_the_input_when_noise_alone_fools_the_model():
    (record,) = run("paper", Halfspace(gap=0.01), count=1, noise=cl.noise.Gaussian(0.1))
    assert record.center_distance == 0


def test_the_direction_turns_away_from_the_failed_samples():
    home, escape = torch.tensor([1.0, 0.0]), torch.tensor([-0.8, 0.6])
    found = GeometricShifting(direction_steps=200, direction_step_size=0.02).direction(home, escape[None], stream(1))
    angles = torch.linspace(-torch.pi, torch.pi, 10_000)
    circle = torch.stack([angles.cos(), angles.sin()], 1)
    values = circle @ home + (1 - (circle @ escape) ** 2).clamp(min=0).sqrt()
    peaks = circle[(values > values.roll(1)) & (values > values.roll(-1))]
    assert (peaks @ found).max() > 0.99
    assert found @ home > 0.4


def test_a_targeted_search_starts_from_an_example():
    def model(inputs):
        return (inputs.mean((1, 2, 3)) * 4).long().clamp(max=3)  # only a bright image is class 3

    attack = cl.attacks.Certifiable(search="paper")
    inputs, labels = torch.tensor([0.3, 0.9]).view(2, 1, 1, 1).expand(2, *SHAPE), [1, 3]
    reaching, own = cl.evaluate(model, inputs, labels, attack=attack, targets=3)
    assert (reaching.status, reaching.adversarial_label) == ("success", 3)
    assert (own.status, own.message) == ("error", "the target, 3, is this input's own label")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search": PaperSearch("white-box")}, "needs the target"),
        ({"search": "paper", "surrogate": Halfspace()}, "uses no surrogate"),
        ({"search": "best"}, "search must be one of"),
        ({"p": 1}, "p must lie"),
        ({"alpha": 0}, "alpha must lie"),
        ({"noise": 0.025}, "noise must be a family"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(cl.UsageError, match=message):
        cl.attacks.Certifiable(**settings)
