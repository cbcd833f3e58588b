"""`Guided`, and certificates within a bound, on models whose nearest boundary is known."""

import pytest
import torch
from support import SHAPE, Halfspace, grey, spectrum, voice

import cert_lightning as cl
from cert_lightning.attacks import ADBA, Certifiable, Guided, GuidedSearch, TtBA
from cert_lightning.data import CIFAR10

OPTIMUM = {"l2": 0.2, "linf": 0.2 / float(Halfspace().normal.abs().sum())}
NORMS = pytest.mark.parametrize("norm", OPTIMUM)


def attacked(attack, model=None, budget=400, count=4, **options):
    records = cl.evaluate(model or Halfspace(), *grey(count), attack=attack, budget=budget, **options)
    assert all(record.attacked for record in records), records[0].message
    return records


def mean_distance(*arguments, **options):
    records = attacked(*arguments, **options)
    return sum(record.distance for record in records) / len(records)


def ten_classes(inputs):
    """Class 1 is the nearest, and class 9 is last at the input."""
    others = torch.stack([Halfspace(gap=0.1 + 0.1 * index, seed=index - 1).margin(inputs) for index in range(1, 10)], 1)
    return 10 * torch.cat([torch.zeros(len(inputs), 1), others], 1)


def top_three(model):
    return cl.targets.Function(lambda inputs: model(inputs).topk(3), output="top-k", classes=list("abcdefghij"))


@NORMS
def test_scores_get_nearer_than_labels(norm):
    labels, scores = (mean_distance(Guided(norm=norm, feedback=kind), count=8) for kind in ("labels", "scores"))
    assert OPTIMUM[norm] < scores < 0.97 * labels


@pytest.mark.parametrize(
    "model",
    [ten_classes, lambda inputs: ten_classes(inputs).softmax(1), top_three(ten_classes)],
    ids=["logits", "probabilities", "top-k"],
)
def test_every_kind_of_score_saves_queries_within_a_radius(model):
    labels, scores = (attacked(Guided(0.4, feedback=kind), model, 2000) for kind in ("labels", "scores"))
    assert {record.status for record in scores} == {"success"}
    assert sum(record.queries for record in scores) < 0.75 * sum(record.queries for record in labels)


def test_a_target_class_that_the_top_k_hides_is_reached_from_an_example():
    example = (0.5 + 2 * Halfspace(seed=8).normal + Halfspace(seed=20).normal).clamp(0, 1)
    options = {"count": 2, "targets": 9, "examples": (example[None], [9])}
    records = attacked(Guided(1.5, feedback="scores"), top_three(ten_classes), 2000, **options)
    assert {(record.status, record.adversarial_label) for record in records} == {("success", 9)}


@NORMS
def test_the_white_box_reference_is_labelled_and_near_the_optimum(norm):
    attack = Guided(norm=norm, surrogate="target")
    for seed in (0, 1):  # each run takes its own target's gradients
        model = Halfspace(seed=seed)
        optimum = 0.2 / (1 if norm == "l2" else float(model.normal.abs().sum()))
        (record,) = attacked(attack, model, budget=200, count=1)
        assert record.distance < 1.15 * optimum
        assert "white box" in record.surrogate


def test_the_white_box_reference_needs_gradients():
    with pytest.raises(cl.UsageError, match="gives no gradient"):
        attacked(Guided(surrogate="target"), lambda inputs: Halfspace()(inputs).argmax(1))
    clip = torch.from_numpy(voice(1))
    with pytest.raises(cl.UsageError, match="needs a classifier that gives gradients"):
        cl.evaluate(cl.Verifier(spectrum, clip, 0.8), [clip], attack=Guided(surrogate="target"))


def test_the_useful_one_among_several_surrogates_is_found():
    useless = [Halfspace(seed=5), Halfspace(seed=6)]
    assert mean_distance(Guided(surrogate=[*useless, Halfspace()]), budget=150) < 1.2 * OPTIMUM["l2"]
    assert mean_distance(Guided(surrogate=useless), budget=150) > 1.5 * OPTIMUM["l2"]
    assert attacked(Certifiable(surrogate=useless), count=1)[0].surrogate == "Halfspace and Halfspace"


@NORMS
@pytest.mark.parametrize("feedback", ["labels", "scores"])
def test_a_bounded_certificate_holds_and_ends_the_search(norm, feedback):
    epsilon = 2.5 * OPTIMUM[norm]
    attack = Certifiable(0.5, norm=norm, epsilon=epsilon, feedback=feedback)
    for record in attacked(attack, budget=5000, count=2):
        assert record.status == "success"
        assert record.queries < 2500
        offsets = (record.certificate.sampler.draw(200, torch.Generator()) - 0.5).flatten(1)
        assert offsets.norm(p=2 if norm == "l2" else torch.inf, dim=1).max() <= epsilon + 1e-5
        assert len(offsets.unique(dim=0)) == len(offsets)
        noise_length = record.certificate.noise.width * (offsets.shape[1] ** 0.5 if norm == "l2" else 1)
        assert epsilon / 4 <= noise_length < epsilon / 3
        assert cl.verify(record.certificate, Halfspace(), samples=2000, seed=0).verdict == "confirmed"


def test_samples_differ_within_a_radius_that_is_small_beside_the_grid():
    shape = (3, 64, 64)
    attack = Certifiable(epsilon=0.15, surrogate="target")
    (record,) = cl.evaluate(Halfspace(shape, 0.01, origin=0.4), torch.full((1, *shape), 0.4), attack=attack)
    assert len(record.certificate.sampler.draw(100, torch.Generator()).unique(dim=0)) == 100


@NORMS
def test_out_of_reach_it_spends_its_budget_and_abstains(norm):
    (record,) = attacked(Certifiable(norm=norm, epsilon=0.9 * OPTIMUM[norm]), count=1)
    assert (record.status, record.queries, record.certificate) == ("abstained", 400, None)


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 4.0), ("linf", 0.05)])
def test_speech_is_certified_within_a_bound(norm, epsilon):
    clip, enrolment = (torch.from_numpy(voice(1, take)) for take in (0, 1))
    attack = Certifiable(0.5, norm=norm, epsilon=epsilon)
    (record,) = cl.evaluate(cl.Verifier(spectrum, enrolment, 0.8), [clip], attack=attack, budget=600)
    assert record.status == "success"
    assert record.distance <= epsilon + 1e-5


def test_a_random_model_is_certified_within_a_bound():
    attack = Certifiable(0.5, epsilon=3 * OPTIMUM["l2"])
    records = attacked(attack, budget=1500, defenses=[cl.defenses.RandPre(0.03)])
    assert {record.status for record in records} == {"success"}


def test_settings_change_the_search_and_bad_ones_are_refused():
    still = Guided(settings=GuidedSearch(step_size=1e-3))
    assert mean_distance(still) > 2 * mean_distance(Guided())
    for make, message in [
        (lambda: GuidedSearch(rate=1), "rate must lie strictly between"),
        (lambda: GuidedSearch(batch=0), "batch must be a positive number"),
        (lambda: GuidedSearch(blend=-1), "blend cannot be -1"),
        (lambda: Guided(feedback="logits"), "feedback must be labels or scores"),
        (lambda: Certifiable(search="paper", feedback="scores"), "PaperSearch uses only labels"),
        (lambda: Certifiable(search="paper", surrogate=[Halfspace(), Halfspace()]), "takes one surrogate"),
    ]:
        with pytest.raises(cl.UsageError, match=message):
            make()


@pytest.mark.parametrize(
    "clip", [torch.zeros(8000), torch.full((8000,), 0.1), torch.rand(5), torch.rand(1, *SHAPE[1:])]
)
def test_it_takes_inputs_with_no_detail_or_few_values(clip):
    model = Halfspace(clip.shape, gap=0.05, origin=clip)
    (record,) = cl.evaluate(model, [clip], attack=Guided(), budget=200)
    assert record.status == "success"


@pytest.mark.parametrize(("norm", "peer"), [("l2", TtBA()), ("linf", ADBA())], ids=["TtBA", "ADBA"])
def test_on_real_images_it_is_much_nearer_than_its_best_peer(real_data, norm, peer):
    model = cl.load(real_data / "models" / "cifar10_resnet20.safetensors", "resnet20")
    inputs = next(iter(CIFAR10(real_data, ids=list(range(6))).test_dataloader()))
    ours, theirs = (
        sum(record.distance or 0 for record in cl.evaluate(model, *inputs, attack=attack, budget=250))
        for attack in (Guided(norm=norm), peer)
    )
    assert ours < theirs / 1.5
