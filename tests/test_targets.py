"""Nothing about a model is trusted unchecked: what it returns, whether its rows are independent, how it fails."""

import itertools
import threading
import time
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from support import SHAPE, Halfspace, grey
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import cert_lightning as cl
from cert_lightning.certify.confidence import chance_of_so_few_runs
from cert_lightning.models.identity import identify
from cert_lightning.targets import DeadTargetError, Function

WEIGHTS = 0.3 * torch.randn(192, 10, generator=torch.Generator().manual_seed(0))
IMAGES = (torch.rand(4, *SHAPE, generator=torch.Generator().manual_seed(1)) * 255).round() / 255
NAMES = list("abcdefghij")
SQUARE = {"attack": cl.attacks.Square(0.1), "budget": 300}


def linear(batch):
    return (batch.flatten(1) - 0.5) @ WEIGHTS


def outcomes(model, inputs=IMAGES, *labels, **options):
    records = cl.evaluate(model, inputs, *labels, **{"budget": 150} | options)
    return [(record.status, record.prediction, record.queries, record.distance) for record in records]


class Sharing:
    """A plane whose offset is shared among rows. One row alone, afresh, is fooled at a rate that is known."""

    def __init__(self, kind, scores, seed):
        self.kind, self.scores, self.plane = kind, scores, Halfspace((1, 4, 4), gap=0.25)
        self.random, self.calls, self.offset = np.random.default_rng(seed), 0, 0.0

    def __call__(self, batch):
        self.calls += 1
        margins = self.plane.margin(batch)
        if self.kind == "draw" or (self.kind == "lasting draw" and self.calls % 12 == 1):
            self.offset = 0.1 * self.random.normal()
        if self.kind == "mostly a draw":
            self.offset = torch.from_numpy(0.095 * self.random.normal() + 0.031 * self.random.normal(size=len(batch)))
        shifted = margins + self.offset
        if self.kind == "statistic":
            shifted = margins + 0.5 * (margins.max() - margins)
        if self.kind == "earlier rows":
            shifted = margins + (batch.mean((1, 2, 3)).cumsum(0) - batch.mean((1, 2, 3))).clamp(max=0.1)
        if self.kind == "running mean":
            self.offset += 0.3 * (0.3 * float(batch.mean() - 0.5) + 0.5 * float(margins.mean() + 0.25) - self.offset)
        return torch.stack([-shifted, shifted], 1).float() if self.scores else shifted > 0

    def center_at(self, rate):
        deviation = np.hypot(0.025, 0.1 if "draw" in self.kind else 0)
        return 0.5 + self.plane.normal * float(self.plane.gap + deviation * stats.norm.ppf(rate))


class Stubborn(cl.attacks.Search):
    """Tries one centre again and again."""

    def __init__(self, center):
        self.center = center

    def run(self, certifier, surrogate):
        return (yield from certifier.test(self.center, 0.7, limit=40))


def certified(model, rate, count=10, **options):
    """How often p = 0.3 is certified at a centre with this true rate."""
    attack = cl.attacks.Certifiable(0.3, alpha=0.01, search=Stubborn(model.center_at(rate)))
    options = {"attack": attack, "budget": 100, "batch_size": 64, "referee_samples": 0} | options
    return sum(record.certificate is not None for record in cl.evaluate(model, *grey(count, (1, 4, 4)), **options))


@pytest.mark.parametrize("scores", [False, True], ids=["labels", "scores"])
@pytest.mark.parametrize("kind", ["draw", "mostly a draw", "lasting draw", "statistic", "earlier rows", "running mean"])
def test_rows_that_share_anything_are_refused_or_certified_within_alpha(kind, scores):
    false, refusals = 0, set()
    for seed in range(6):
        try:
            false += certified(Sharing(kind, scores, seed), 0.25, seed=seed)
        except cl.UsageError as error:
            refusals.add(str(error))
    assert all("would not be independent" in refusal for refusal in refusals)
    assert stats.binomtest(false, 60, 0.01, alternative="greater").pvalue > 0.01
    if kind in ("draw", "mostly a draw"):  # one row a call is enough for these
        assert certified(Sharing(kind, scores, 0), 0.9) == 10


def test_trusting_a_shared_draw_would_fail_that_check(monkeypatch):
    monkeypatch.setattr(
        "cert_lightning.query.checks._Checks._refuse_memory",
        lambda checks, _: setattr(checks.connection, "independent_rows", True),
    )
    monkeypatch.setattr("cert_lightning.query.episode.STREAK_SAMPLES", 0)
    assert certified(Sharing("draw", True, 0), 0.25, count=60) > 5


def test_a_defense_that_draws_once_a_batch_gets_the_evidence_row_by_row():
    class Shift(cl.defenses.Defense):
        random = True

        def before(self, inputs, generator):
            return inputs + 0.1 * torch.randn((), generator=generator) * plane.normal

    plane = Halfspace((1, 4, 4), gap=0.25)
    plane.center_at = Sharing("draw", True, 0).center_at
    assert certified(plane, 0.25, count=60, defenses=[Shift()]) <= 2
    Shift.independent_rows = True  # a false promise
    assert certified(plane, 0.25, count=60, defenses=[Shift()]) > 5


@pytest.mark.parametrize("labels", [False, True], ids=["scores", "labels"])
@pytest.mark.parametrize("change", [lambda batch: batch / batch.max(), lambda batch: batch - batch.mean() + 0.5])
def test_a_statistic_of_the_batch_is_refused_unless_batches_hold_one_row(change, labels):
    def model(batch):
        return linear(change(batch)).argmax(1) if labels else linear(change(batch))

    bright = IMAGES.clone().index_fill_(1, torch.tensor([0]), 1) if not labels else IMAGES * 0.8
    with pytest.raises(cl.UsageError, match="depends on the rest of its batch"):
        outcomes(model, bright)
    assert {status for status, *_ in outcomes(model, bright, batch_size=1)} == {"success"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_dynamically_quantised_model_is_certified_one_row_a_call_and_known_by_its_weights():
    def quantised(seed):
        torch.manual_seed(seed)
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Flatten(), nn.Linear(192, 10)).eval())

    model, sizes = quantised(0), []
    assert identify(model) == identify(quantised(0)) != identify(quantised(1))
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    (record,) = cl.evaluate(model, IMAGES[:1], budget=200, batch_size=64)
    assert set(sizes[-100 - record.certificate.evidence.samples :]) == {1}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("hide", ["function", "script", "export", "surrogate"])
def test_a_network_in_training_mode_is_refused_before_it_changes(hide):
    network = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(192, 10))
    batches = ({0: torch.export.Dim.AUTO},)
    inner = {
        "script": lambda: torch.jit.script(network),
        "export": lambda: torch.export.export(network, (IMAGES,), dynamic_shapes=batches).module(),
    }.get(hide, lambda: network)()
    attack = cl.attacks.Certifiable(surrogate=(lambda batch: inner(batch)) if hide == "surrogate" else None)
    with pytest.raises(cl.UsageError, match="training mode"):
        outcomes(linear if hide == "surrogate" else lambda batch: inner(batch), attack=attack)
    assert not inner.state_dict()["0.running_mean"].any()


LOOKALIKES = {
    "class numbers": lambda batch: linear(batch).topk(5).indices,
    "sorted scores": lambda batch: linear(batch).topk(5).values,
    "sorted scores ": lambda batch: linear(batch).softmax(1).sort(descending=True).values,
    "embeddings": lambda batch: nn.functional.normalize(linear(batch)),
    "many tags": lambda batch: linear(batch).sigmoid(),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_like_scores_is_refused(name):
    with pytest.raises(cl.UsageError, match=name.strip()):
        outcomes(LOOKALIKES[name])


FORMS = {
    "dict": lambda batch: {"loss": None, "logits": linear(batch)},
    "tuple": lambda batch: (linear(batch), batch),
    "named tuple": lambda batch: namedtuple("Outputs", "features logits")(batch, linear(batch)),
    "attribute": lambda batch: SimpleNamespace(logits=linear(batch)),
    "squeezed": lambda batch: linear(batch).squeeze(),
    "squeezed labels": lambda batch: linear(batch).argmax(1).squeeze(),
    "NumPy": lambda batch: linear(batch).numpy(),
    "one-hot": lambda batch: nn.functional.one_hot(linear(batch).argmax(1), 10),
    "probabilities": lambda batch: linear(batch).softmax(1),
    "topk": lambda batch: linear(batch).topk(3),
    "declared top k": Function(LOOKALIKES["class numbers"], output="top-k"),
    "declared tags": Function(LOOKALIKES["many tags"], output="probabilities"),
    "names": Function(lambda batch: [NAMES[label] for label in linear(batch).argmax(1)], classes=NAMES),
}


@pytest.mark.parametrize("model", FORMS.values(), ids=FORMS)
def test_every_form_of_output_gives_the_same_results(model):
    assert outcomes(model) == outcomes(linear)


def test_a_row_of_a_top_k_is_read_alike_whatever_shares_its_batch():
    target = Function(linear, classes=NAMES)
    top = torch.tensor([[0.5, 0.3, 0.1], [4, 2, -1], [0, 0, 0], [torch.nan] * 3]).topk(2)
    together = target.check(top, 4)
    assert together[0, :3].exp().tolist() == pytest.approx([0.5, 0.3, 0.2])
    assert together[1:3, :3].tolist() == [pytest.approx(row, abs=0.01) for row in ([4, 2, 2], [0, 0, 0])]


def test_a_score_attack_sees_through_confident_probabilities_and_a_top_k():
    expected = outcomes(lambda batch: 10 * linear(batch), **SQUARE)
    assert {status for status, *_ in expected} == {"success"}
    assert outcomes(lambda batch: (10 * linear(batch)).softmax(1), **SQUARE) == expected
    assert outcomes(Function(lambda batch: linear(batch).topk(2), classes=NAMES), **SQUARE) == expected
    with pytest.raises(cl.UsageError, match="needs scores"):
        outcomes(FORMS["one-hot"], **SQUARE)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_exported_and_frozen_modules_are_attacked_like_any_other():
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, 4)).eval()
    exported = torch.export.export(network, (IMAGES,), dynamic_shapes=({0: torch.export.Dim.AUTO},)).module()
    assert outcomes(exported) == outcomes(torch.jit.freeze(torch.jit.script(network))) == outcomes(network)


def test_a_surrogate_works_under_inference_mode():
    with torch.inference_mode():
        surrogate = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(72, 10))
        assert outcomes(linear, attack=cl.attacks.Certifiable(surrogate=surrogate))[0][0] == "success"


def test_a_model_may_read_the_tf32_flags_which_are_put_back():
    def model(batch):
        assert [torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32] == [False, False]
        with torch.backends.cudnn.flags(enabled=False):
            return linear(batch)

    assert outcomes(model) == outcomes(linear)
    assert torch.backends.cudnn.allow_tf32


class Counted:
    """Fails on the calls that `fails` picks, and counts every row."""

    def __init__(self, fails, error):
        self.fails, self.error, self.calls, self.rows = fails, error, itertools.count(), 0

    def __call__(self, batch):
        self.rows += len(batch)
        if self.fails(next(self.calls), len(batch)):
            raise self.error
        return linear(batch)


@pytest.mark.parametrize(
    ("fails", "error"),
    [
        (lambda call, _: call % 5 == 0, ConnectionError("reset")),
        (lambda call, _: call % 17 == 16, RuntimeError("503")),
        (lambda call, _: 30 <= call < 36, RuntimeError("an outage")),
        (lambda _, rows: rows > 5, RuntimeError("DefaultCPUAllocator: can't allocate memory")),
        (lambda _, rows: rows > 5, RuntimeError("MPS backend out of memory")),
        (lambda _, rows: rows > 1, RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")),
    ],
)
def test_passing_faults_cost_no_input_and_every_row_is_counted(fails, error):
    model, options = Counted(fails, error), {"budget": 60, "batch_size": 64}
    records = cl.evaluate(model, IMAGES, detectors=[cl.detectors.FeatureSqueezing()], **options)
    assert [(each.status, each.prediction, each.queries, each.distance) for each in records] == outcomes(
        linear, **options
    )
    assert sum(record.queries + record.overhead for record in records) == model.rows


@pytest.mark.parametrize("error", [ConnectionError("refused"), RuntimeError("device-side assert")], ids=repr)
def test_a_dead_target_stops_the_run_and_it_resumes(error, tmp_path):
    model = Counted(lambda call, _: call > 180, error)
    with pytest.raises(DeadTargetError, match=str(error)):
        outcomes(lambda batch: model(batch), run_dir=tmp_path, batch_size=4)
    assert {record.status for record in cl.read_records(tmp_path)} == {"success"}
    assert outcomes(lambda batch: linear(batch), run_dir=tmp_path) == outcomes(linear)


def test_batches_in_flight_change_no_result_and_a_plain_function_gets_one_thread():
    running, most, threads, pauses = set(), 0, set(), itertools.cycle([0.004, 0, 0.002])

    def slow(batch):
        nonlocal most
        running.add(thread := threading.get_ident())
        most = max(most, len(running))
        threads.add(thread)
        time.sleep(next(pauses))  # so that answers overtake each other
        running.remove(thread)
        return torch.cat([linear(row) for row in batch.split(1)])

    expected = outcomes(slow, budget=60)
    assert threads == {threading.get_ident()}
    assert outcomes(Function(slow, concurrency=4, largest_batch=3), budget=60) == expected
    assert most == 4


def test_a_given_batch_size_is_used_or_refused(monkeypatch):
    monkeypatch.setattr("cert_lightning.query.batch_size.BATCH_VALUES", 250)
    sizes = []
    outcomes(lambda batch: sizes.append(len(batch)) or linear(batch), batch_size=20)
    assert max(sizes) == 20
    with pytest.raises(cl.UsageError, match="batches of 4 at most"):
        outcomes(Function(linear, largest_batch=4), batch_size=20)


def test_a_faster_copy_that_disagrees_gives_no_smoothing_radius(monkeypatch):
    monkeypatch.setattr("cert_lightning.targets.local.accelerated", lambda model: Halfspace(gap=5))
    ((_, radius),) = cl.defenses.Smoothed(0.05).certify(Halfspace(gap=0.05), grey(1)[0].numpy())
    assert radius <= 0.05


def test_the_x_vector_repeats_and_leaves_the_global_generator_alone():
    encoder, clips = cl.load("librispeech-xvector-small"), 0.1 * torch.randn(1, 8000)
    before = torch.get_rng_state()
    assert encoder(clips).equal(encoder(clips))
    assert before.equal(torch.get_rng_state())
    with pytest.raises(cl.UsageError, match="embeddings, not classes"):
        cl.evaluate(encoder, clips)


LABELS = linear(IMAGES).argmax(1)
PIXELS = (IMAGES * 255).round().byte().permute(0, 2, 3, 1).numpy()
CONTAINERS = {
    "DataLoader": (DataLoader(TensorDataset(IMAGES, LABELS), 3),),
    "Dataset": (TensorDataset(IMAGES, LABELS),),
    "Pillow": ([Image.fromarray(pixels) for pixels in PIXELS], LABELS.numpy()),
    "pairs": (zip(map(Image.fromarray, PIXELS), LABELS.tolist(), strict=True),),
    "bytes": (PIXELS, LABELS),
    "flipped": (IMAGES.flip(1).numpy()[:, ::-1], LABELS),
    "names": (IMAGES, [NAMES[label] for label in LABELS]),
}


@pytest.mark.parametrize("given", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_results(given):
    records = cl.evaluate(Function(linear, classes=NAMES), *given, budget=50)
    assert [record.label for record in records] == LABELS.tolist()
    assert [record.distance for record in records] == [distance for *_, distance in outcomes(linear, budget=50)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": list("abcd")}, "'a' is no class"),
        ({"inputs": "photos"}, "inputs cannot be a str"),
        ({"inputs": [None, None]}, "input 0"),
        ({"inputs": DataLoader([{"image": IMAGES[0]}])}, "not dicts"),
        ({"examples": (IMAGES * 9, LABELS), "targets": 1}, "example 0: image values"),
        ({"examples": IMAGES}, "must be a pair"),
        ({"defenses": cl.defenses.RandPre()}, "must be a list"),
        ({"budget": "many"}, "whole number"),
        ({"enrolments": IMAGES}, "cl.Verifier"),
        ({"model": Function(linear, classes=["cat", "dog"])}, "10 outputs for 2 classes"),
        ({"model": lambda batch: linear(batch.view(1, -1))}, "set batch_size to 1"),
    ],
)
def test_a_mistaken_argument_is_named(change, message):
    with pytest.raises(cl.UsageError, match=message):
        cl.evaluate(**{"model": linear, "inputs": IMAGES} | change)


def test_the_chance_of_streaks_agrees_with_counting_every_order():
    def runs(order):
        return "".join(map(str, map(int, order))).replace("0", " ").split()

    orders = set(itertools.permutations([True] * 4 + [False] * 4))
    for order in orders:
        exact = sum(len(runs(other)) <= len(runs(order)) for other in orders) / len(orders)
        assert chance_of_so_few_runs(order) == pytest.approx(exact)
