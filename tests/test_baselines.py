"""One set of tests over every standard attack and norm."""

import math
from functools import partial

import pytest
import torch
from support import SHAPE, Halfspace, grey

import cert_lightning as cl
from cert_lightning import attacks
from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.dct import from_spectrum, to_spectrum
from cert_lightning.attacks.score.base import ScoreAttack

KINDS = [
    kind
    for kind in map(vars(attacks).get, attacks.__all__)
    if issubclass(kind, Baseline) and kind is not attacks.RandomSearch
]
FORMS = [(kind, norm) for kind in KINDS for norm in kind.norms]
SPARSE = [attacks.PointWise, attacks.SparseEvo]
GAP = 0.2
OPTIMUM = {"l2": GAP, "linf": GAP / float(Halfspace().normal.abs().sum())}
RADIUS = {norm: 3 * optimum for norm, optimum in OPTIMUM.items()}  # far too small for random noise


def each(forms, sparse=()):
    cases = [pytest.param(partial(kind, RADIUS[norm], norm), id=f"{kind.__name__}-{norm}") for kind, norm in forms]
    return pytest.mark.parametrize("make", cases + [pytest.param(kind, id=kind.__name__) for kind in sparse])


def run(attack, model=None, budget=3000, shape=SHAPE, **options):
    model = model or Halfspace(shape, GAP)
    (record,) = cl.evaluate(model, *grey(1, shape), attack=attack, budget=budget, **options)
    assert record.attacked, record.message
    assert record.queries <= budget
    return record


@each(FORMS, SPARSE)
def test_it_fools_the_model_within_the_radius_and_is_billed_exactly(make):
    model, attack = Halfspace(gap=GAP), make()
    record = run(attack, model, budget=6000 if attack.epsilon else 1000)
    assert record.status == "success"
    assert record.queries + record.overhead == model.rows
    assert model.margin(record.adversarial[None]) > 0
    assert 0 <= record.adversarial.min() <= record.adversarial.max() <= 1
    offset = record.adversarial - 0.5
    size = {"l2": offset.norm(), "linf": offset.abs().max(), "l0": offset.any(0).sum()}[attack.norm]
    assert record.distance == pytest.approx(float(size))
    assert record.distance <= (attack.epsilon or 4) * (1 + 1e-5)
    assert record.trace[-1] <= (record.queries, math.inf)


@pytest.mark.parametrize("norm", RADIUS)
def test_the_random_control_fails_there_and_succeeds_farther_out(norm):
    assert run(attacks.RandomSearch(RADIUS[norm] * 0.9, norm), budget=6000).status == "failed"
    assert run(attacks.RandomSearch(RADIUS[norm] * 5, norm)).status == "success"


@each(FORMS, SPARSE)
def test_it_repeats_with_a_seed(make):
    def exact(inputs):  # its rounding does not depend on the batch
        return torch.cat([Halfspace()(row) for row in inputs.split(1)])

    first, second = (run(make(), exact, budget=300, batch_size=size) for size in (1, 64))
    assert (first.queries, first.trace) == (second.queries, second.trace)


@each(FORMS, SPARSE)
def test_it_survives_noise_no_answers_a_constant_model_and_a_budget_of_one(make):
    def patchy(inputs):
        return Halfspace()(inputs).masked_fill(inputs[:, 0, 0, :1] > 0.5, torch.nan)

    run(make(), budget=400, defenses=[cl.defenses.RandPre(0.2)])
    run(make(), budget=400, defenses=[cl.defenses.RandPost(0.1)], rounded=True)
    run(make(), patchy, budget=300)
    assert run(make(), lambda inputs: torch.tensor([1.0, -1.5]).expand(len(inputs), 2), budget=300).status == "failed"
    assert run(make(), budget=1).queries == 1


@pytest.mark.parametrize(("kind", "norm"), [form for form in FORMS if not issubclass(form[0], ScoreAttack)])
def test_a_label_attack_approaches_the_optimum_on_a_linear_model(kind, norm):
    model = Halfspace((3, 4, 4), GAP)
    optimum = GAP if norm == "l2" else GAP / float(model.normal.abs().sum())
    record = run(kind(norm=norm), model, budget=5000, shape=(3, 4, 4))
    slack = 1.6 if kind is attacks.SurFree else 1.25  # it leaves out the highest frequencies
    assert optimum * 0.999 < record.distance < optimum * slack


@each([form for form in FORMS if form[0].has_targeted_form], SPARSE)
def test_a_targeted_goal_is_reached(make):
    toward, astray = Halfspace(gap=GAP), Halfspace(gap=GAP / 2, seed=1)

    def model(inputs):
        margins = [torch.zeros(len(inputs)), astray.margin(inputs), toward.margin(inputs)]
        return torch.stack(margins, 1)

    example = 0.5 + 0.4 * toward.normal + Halfspace(seed=2).normal
    attack = make()
    record = run(attack, model, budget=6000 if attack.epsilon else 500, targets=2, examples=(example[None], [2]))
    assert (record.status, record.adversarial_label) == ("success", 2)


@each(FORMS, SPARSE)
def test_it_works_on_a_signal_or_refuses_it(make):
    attack = make()
    if getattr(attack, "needs_images", False):
        with pytest.raises(cl.UsageError, match="images only"):
            run(attack, shape=(192,))
    else:
        assert run(attack, shape=(192,), budget=1000).trace


def test_what_an_attack_lacks_is_refused():
    with pytest.raises(cl.UsageError, match="RayS has no l2 form"):
        attacks.RayS(norm="l2")
    with pytest.raises(cl.UsageError, match="GeoDA has no targeted form"):
        run(attacks.GeoDA(), targets=1)
    with pytest.raises(cl.UsageError, match="epsilon must be a positive number"):
        attacks.Square(-1)
    with pytest.raises(cl.UsageError, match="needs scores"):
        run(attacks.NES(), lambda inputs: Halfspace()(inputs).argmax(1))


def test_saving_is_measured_and_a_rounded_target_gets_only_the_grid():
    exact, rounded = (run(attacks.CGBA(), budget=2000, rounded=option) for option in (False, True))
    for record in (exact, rounded):
        saved = (record.adversarial * 255).round() / 255
        assert record.saved_frequency == (Halfspace().margin(saved[None]) > 0)
        assert saved.equal(record.adversarial) == (record is rounded)


def test_the_noise_wrapper_puts_fresh_noise_on_every_query():
    seen = []

    def model(inputs):
        seen.extend(inputs.flatten(1))
        return Halfspace()(inputs)

    record = run(attacks.WithNoise(attacks.SignHunter(0.1), cl.noise.Gaussian(0.025)), model, budget=100)
    assert record.status == "success"
    assert torch.pdist(torch.stack(seen[-103:-3])).min() > 0.75 * 0.025 * (2 * 192) ** 0.5
    with pytest.raises(cl.UsageError, match="would not cover"):
        attacks.WithNoise(attacks.Certifiable(), cl.noise.Gaussian(0.025))


def test_the_cosine_basis_is_orthonormal_and_starts_with_the_constant():
    image = torch.rand(3, 6, 9)
    torch.testing.assert_close(from_spectrum(to_spectrum(image, 9), image), image)
    torch.testing.assert_close(from_spectrum(to_spectrum(image, 1), image), image.mean((1, 2), True).expand_as(image))
