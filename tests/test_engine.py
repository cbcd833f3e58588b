"""The one way for a query: counting, budgets, streams, faults, defenses and detectors."""

import pytest
import torch
from support import SHAPE, Coin, Halfspace, UniformBox, grey
from torch import nn

import cert_lightning as cl
from cert_lightning.models import Network
from cert_lightning.query.batch_size import BatchSize
from cert_lightning.query.guards import Detector

ATTACKS = {
    "guided": cl.attacks.Certifiable(),
    "paper": cl.attacks.Certifiable(search="paper"),
    "baseline": UniformBox(),
}
each_attack = pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)


def billed(records):
    return sum(record.queries + record.overhead for record in records)


class Scripted(cl.attacks.Attack):
    def __init__(self, script):
        self.script = script

    def run(self, problem):
        return self.script(problem)


@each_attack
@pytest.mark.parametrize("budget", [61, 100, 450])
@pytest.mark.parametrize("defenses", [[], [cl.defenses.RandPre(0.02)]], ids=["plain", "random"])
def test_every_row_is_counted_and_the_budget_is_hard(attack, budget, defenses):
    model = Halfspace()
    records = cl.evaluate(model, *grey(5), attack=attack, budget=budget, defenses=defenses)
    assert billed(records) == model.rows
    assert all(record.attacked and 0 < record.queries <= budget and record.overhead <= 400 for record in records)


def test_queries_are_the_attacks_rows_and_a_baseline_has_a_handful_more():
    records = cl.evaluate(Halfspace(), *grey(2), attack=UniformBox(rows=7), budget=30)
    assert [record.queries for record in records] == [30, 30]
    assert records[1].overhead == 6


@each_attack
def test_results_depend_on_the_seed_and_id_alone(attack):
    def run(count, **options):
        record = cl.evaluate(Halfspace(), *grey(count), attack=attack, defenses=[cl.defenses.RandPre()], **options)[-1]
        return record.queries, record.distance, record.success_frequency

    before = torch.get_rng_state()
    assert run(4, batch_size=64) == run(1, ids=[3], batch_size=1) != run(1, ids=[3], seed=1)
    assert torch.equal(before, torch.get_rng_state())


@each_attack
def test_each_input_has_its_own_status(attack):
    inputs, labels = grey(3)
    labels[1] = 1
    records = cl.evaluate(Halfspace(), inputs, labels, attack=attack)
    assert [record.status for record in records] == ["success", "already_wrong", "success"]
    assert (records[1].queries, records[1].distance, records[1].certificate) == (0, None, None)
    assert Halfspace()(records[0].adversarial[None]).argmax() == 1
    assert records[0].distance == pytest.approx(
        float((records[0].adversarial - 0.5).norm(p=2 if attack.certifies else torch.inf))
    )


@each_attack
@pytest.mark.parametrize("answer", [0.0, torch.nan, -1.0], ids=["constant", "nan", "abstains"])
def test_no_answer_never_counts_as_fooling(attack, answer):
    def model(inputs):
        return torch.where((inputs == 0.5).flatten(1).all(1), 0.0, answer)

    (record,) = cl.evaluate(model, *grey(1), attack=attack, budget=300)
    status = "undecided" if answer else "abstained" if attack.certifies else "failed"
    assert (record.status, record.certificate, record.adversarial) == (status, None, None)


def test_nan_scores_never_count_as_fooling():
    def model(inputs):
        return torch.where((inputs == 0.5).flatten(1).all(1, True), torch.tensor([1, 0]), torch.tensor([0, torch.nan]))

    assert cl.evaluate(model, *grey(1), budget=200)[0].status == "undecided"


def test_a_model_that_raises_ends_only_that_input_and_every_row_is_still_counted():
    inputs, labels = grey(5)
    inputs[3, 0, 0, 0] = 0.501  # off the grid, so no query of another input has it
    model = Halfspace()

    def fragile(batch):
        outputs = model(batch)
        if (batch[:, 0, 0, 0] == inputs[3, 0, 0, 0]).any():
            raise RuntimeError("cannot decode")
        return outputs

    records = cl.evaluate(fragile, inputs, labels, budget=200, batch_size=32)
    assert [record.status for record in records] == ["success"] * 3 + ["error", "success"]
    assert (records[3].message, records[3].certificate) == ("RuntimeError: cannot decode", None)
    assert billed(records) == model.rows
    assert max(record.queries for record in records) <= 200


def test_the_batch_shrinks_when_memory_runs_out():
    model = Halfspace()

    def small(batch):
        outputs = model(batch)
        if len(batch) > 5:
            raise torch.OutOfMemoryError
        return outputs

    records = cl.evaluate(small, *grey(4), budget=200, batch_size=64)
    assert {record.status for record in records} == {"success"}
    assert billed(records) == model.rows


@pytest.mark.parametrize(
    ("query", "cause"),
    [(torch.full((1, *SHAPE), torch.nan), "NaN"), (torch.empty(0, *SHAPE), "shape"), (torch.zeros(SHAPE), "shape")],
)
def test_a_bad_query_is_an_error_and_never_an_endless_loop(query, cause):
    def script(problem):
        while True:
            yield query

    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=Scripted(script))
    assert (record.status, record.queries) == ("error", 0)
    assert cause in record.message


def test_a_label_attack_gets_labels_and_its_queries_are_clipped():
    seen = []

    def script(problem):
        with torch.enable_grad():  # left on across the yield
            seen.append((yield problem.clean[None] + 100 * Halfspace().normal.sign()))

    def model(inputs):
        assert not torch.is_grad_enabled()
        assert 0 <= inputs.min() <= inputs.max() <= 1
        return Halfspace()(inputs)

    records = cl.evaluate(model, *grey(2), attack=Scripted(script))
    assert [answer.tolist() for answer in seen] == [[1], [1]]
    assert records[0].distance == pytest.approx(0.5 * 192**0.5)


def test_a_baseline_stops_within_epsilon_and_its_trace_falls():
    near, far = (cl.evaluate(Halfspace(), *grey(1), attack=UniformBox(0.3, epsilon))[0] for epsilon in (0.3, 0.1))
    assert (near.status, far.status, far.queries) == ("success", "failed", 1000)
    assert near.queries < 100
    assert far.trace == sorted(far.trace) == sorted(far.trace, key=lambda point: -point[1])
    assert far.adversarial is None
    assert 0.1 < far.trace[-1][1] <= 0.3


def test_one_lucky_draw_is_no_success_against_a_random_model():
    records = cl.evaluate(Coin(0.1), *grey(20), attack=UniformBox(epsilon=0.3), batch_size=32)
    assert {record.status for record in records} == {"failed"}
    assert all(record.adversarial is not None for record in records)


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 1.0), ("linf", 0.07)])
def test_every_sample_of_a_certificate_lies_within_its_bound(norm, epsilon, tmp_path):
    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=cl.attacks.Certifiable(norm=norm, epsilon=epsilon))
    record.certificate.save(tmp_path / "c")
    stored = cl.Certificate.load(tmp_path / "c")
    sizes = (stored.sample(200) - 0.5).flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1)
    assert (stored.bound.norm, stored.bound.epsilon) == (norm, epsilon)
    assert max(sizes.max(), record.distance) <= epsilon + 2e-6
    assert cl.verify(stored, Halfspace(), seed=0).verdict == "confirmed"


@pytest.mark.parametrize("defense", [cl.defenses.RandPre(0.1), cl.defenses.RandPost(0.1 * 2**0.5)], ids=repr)
def test_a_certificate_covers_a_random_defense(defense):
    """Both add noise of deviation 0.1 to the halfspace's margin."""
    model = Halfspace(gap=0.3)
    (record,) = cl.evaluate(model, *grey(1), defenses=[defense])
    truth = model.true_rate(record.certificate.center, (0.025**2 + 0.1**2) ** 0.5)
    checked = cl.verify(record.certificate, model, defenses=[defense], samples=4000, seed=0)
    assert checked.lower_bound < truth < checked.upper_bound
    assert (checked.verdict, checked.same_target) == ("confirmed", True)
    assert cl.verify(record.certificate, model, seed=0).same_target is False


class AfterTen(Detector):
    def __init__(self, reject):
        self.reject = reject

    def watch(self, generator):
        count = 0

        def flags(queries):
            nonlocal count
            count += len(queries)
            return torch.arange(count - len(queries), count) >= 10

        return flags


@pytest.mark.parametrize(("reject", "status"), [(False, "success"), (True, "blocked")])
def test_a_detector_sees_each_inputs_own_queries(reject, status):
    for record in cl.evaluate(Halfspace(), *grey(2), detectors=[AfterTen(reject)], budget=200):
        assert (record.status, record.detected, record.queries_to_detection) == (status, True, 11)
        assert record.flagged_queries == record.queries - 10


def test_inputs_of_different_shapes_are_never_padded():
    shapes = set()

    def model(signals):
        shapes.add(signals.shape[1])
        return signals.mean(1) > 0.01

    records = cl.evaluate(model, [torch.zeros(50), torch.zeros(77), torch.zeros(50)], budget=300)
    assert shapes == {50, 77}
    assert [len(record.adversarial) for record in records] == [50, 77, 50]


def test_the_users_model_and_inputs_are_left_as_they_were():
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), Halfspace(origin=0.5 / 1.00001**0.5))
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].add_(1).sub_(1))
    inputs, labels = grey(2)
    with torch.inference_mode():
        records = cl.evaluate(model, inputs, labels, budget=200)
    assert [record.example_frequency for record in records] == [1, 1]
    assert model.training
    assert model[0].num_batches_tracked == 0
    assert (inputs == 0.5).all()


def test_without_labels_the_models_own_prediction_is_attacked():
    (record,) = cl.evaluate(Halfspace(gap=-0.2), grey(1)[0].numpy())
    assert (record.status, record.label, record.prediction, record.adversarial_label) == ("success", None, 1, 0)


def test_the_batch_size_settles_where_the_model_is_fastest():
    size = BatchSize()
    for _ in range(40):
        size.observe(size.rows, seconds=1 + 0.1 * size.rows + 0.001 * size.rows**2)
    assert size.rows == 32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": grey(2)[0] * 255}, "divide integer values"),
        ({"inputs": grey(2)[0] - 1}, "let the model normalise"),
        ({"inputs": grey(2)[0].permute(0, 2, 3, 1)}, "channels, height, width"),
        ({"inputs": grey(2)[0] * torch.nan}, "NaN"),
        ({"inputs": []}, "no inputs"),
        ({"labels": [0]}, r"labels of shape \(2,\)"),
        ({"labels": [0, 2]}, "there is no class 2"),
        ({"labels": [0, -1]}, "negative"),
        ({"ids": ["a", "a"]}, "different ids"),
        ({"budget": 0}, "budget must be"),
        ({"budget": 50, "attack": cl.attacks.Certifiable(p=0.9)}, "cannot prove p = 0.9"),
        ({"attack": cl.attacks.Certifiable(p=0.999, search="paper")}, "proves at most"),
        ({"model": "cifar10-resnet20"}, "must be callable"),
        ({"model": nn.Linear(5, 2)}, "fails on a batch of shape"),
        ({"model": lambda inputs: {"a": inputs, "b": inputs}}, "a dict with none of"),
        ({"model": lambda inputs: inputs}, "must return scores of shape"),
        ({"model": lambda inputs: inputs.mean((1, 2, 3))}, "one score an input"),
        ({"model": lambda inputs: Halfspace()(inputs) * torch.nan}, "NaN"),
        ({"model": lambda inputs: Halfspace()(inputs - inputs.mean(0))}, "depends on the rest of its batch"),
        ({"model": Coin(0), "defenses": [cl.defenses.RandPost()]}, "needs scores"),
        ({"model": Network(cl.Architecture("resnet8"))}, r"takes images of shape \(3, 32, 32\)"),
    ],
)
def test_a_mistake_is_named_before_the_work_starts(change, message):
    inputs, labels = grey(2)
    with pytest.raises(cl.UsageError, match=message):
        cl.evaluate(**{"model": Halfspace(), "inputs": inputs, "labels": labels} | change)


def test_rounding_just_outside_the_range_is_accepted():
    inputs, labels = grey(1)
    inputs[0, 0, 0, 0] = -3e-8
    assert cl.evaluate(Halfspace(gap=0.3), inputs, labels)[0].status == "success"
