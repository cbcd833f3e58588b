"""Single queries that are handled a batch at a time, and the search's shortcuts, against the plain way."""

import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from scipy import stats
from support import Halfspace, grey

import cert_lightning as cl
from cert_lightning.core import arrays
from cert_lightning.core.streams import rough_normal
from cert_lightning.query.points import stepwise
from cert_lightning.runs.sharing import SharedDevices

LARGE = (3, 105, 105)


class Plain(cl.attacks.Attack):
    """Hides from the engine that another attack yields points."""

    def __init__(self, attack):
        self.attack, self.norm, self.epsilon, self.feedback = attack, attack.norm, attack.epsilon, attack.feedback

    def run(self, problem):
        yield from self.attack.run(problem)


def three_classes(inputs):
    """Probabilities whose rounding does not depend on the batch, and now and then no answer."""
    planes = Halfspace(gap=0.15), Halfspace(gap=0.2, seed=1)
    margins = [((inputs - 0.5) * plane.normal).flatten(1).sum(1) - plane.gap for plane in planes]
    scores = torch.stack([0 * margins[0], *margins], 1).mul(10).softmax(1)
    return scores.masked_fill((inputs[:, 0, 0, :1] > 0.5) & (inputs[:, 0, 1, :1] < 0.5), torch.nan)


@pytest.mark.parametrize("targets", [None, [2, None, 1]], ids=["untargeted", "mixed"])
@pytest.mark.parametrize(
    "attack",
    [cl.attacks.Square(0.05), cl.attacks.Boundary(), cl.attacks.SignFlip(0.06), cl.attacks.PointWise()],
    ids=lambda attack: type(attack).__name__,
)
def test_points_give_the_records_that_batches_of_one_do(attack, targets):
    target = cl.targets.Function(three_classes, output="probabilities")
    quick, plain = (
        cl.evaluate(target, *grey(3), attack=each, budget=150, targets=targets, batch_size=size)
        for each, size in ((attack, 2), (Plain(attack), 8))
    )
    assert any(record.trace for record in quick)
    for first, second in zip(quick, plain, strict=True):
        assert first.row() == pytest.approx(second.row())
        assert np.allclose(first.trace, second.trace)
        assert first.progress_queries == second.progress_queries
        assert first.adversarial is second.adversarial or first.adversarial.equal(second.adversarial)


@pytest.mark.parametrize(
    "fault", [RuntimeError("cannot decode"), torch.OutOfMemoryError(), ConnectionError()], ids=repr
)
def test_a_fault_in_a_bundle_ends_no_other_input_and_every_row_is_counted(fault):
    inputs, model, calls = grey(6)[0], Halfspace(), []
    inputs[4, 0] = 0.25

    def fragile(batch):
        outputs = model(batch)
        calls.append(len(batch))
        is_marked = ((batch[:, 0, 0, 0] - 0.25).abs().sub(0.001).abs() < 1e-5).any()
        if {RuntimeError: is_marked, ConnectionError: len(calls) % 7 == 0}.get(type(fault), len(batch) > 3):
            raise fault
        return outputs

    records = cl.evaluate(fragile, inputs, attack=cl.attacks.Square(0.001), budget=30, batch_size=8)
    assert sum(record.queries + record.overhead for record in records) == model.rows
    assert [(record.status, record.queries) for record in records[:4] + records[5:]] == [("failed", 30)] * 5
    assert records[4].status == ("error" if type(fault) is RuntimeError else "failed")


def test_a_point_that_holds_nan_is_that_inputs_error_alone():
    class Spoilt(cl.attacks.Attack):
        @stepwise
        def run(self, problem):
            while True:
                yield problem.clean.numpy() * (math.nan if problem.clean.max() > 0.5 else 1)

    (inputs, labels), model = grey(3), Halfspace()
    inputs[1, 0, 0, 0] = 0.51
    records = cl.evaluate(model, inputs, labels, attack=Spoilt(), budget=5, batch_size=8)
    assert [(record.status, record.queries) for record in records] == [("failed", 5), ("error", 0), ("failed", 5)]
    assert "NaN" in records[1].message
    assert sum(record.queries + record.overhead for record in records) == model.rows


@pytest.mark.parametrize(
    "attack", [cl.attacks.Guided(), cl.attacks.Guided(0.004, "linf", "scores")], ids=["l2", "linf"]
)
@pytest.mark.parametrize("shape", [(3, 9, 12), (5000,)], ids=["image", "signal"])
def test_the_search_makes_the_same_queries_in_numpy_and_in_torch(attack, shape, monkeypatch):
    def queries():
        model, seen = Halfspace(shape), []
        model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
        clean = 0.5 + 0.001 * torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
        cl.evaluate(model, clean, attack=attack, budget=80, batch_size=8)
        return torch.cat(seen)

    in_numpy = queries()
    monkeypatch.setattr(arrays, "LARGE", 0)
    torch.testing.assert_close(queries(), in_numpy, rtol=0, atol=1e-3)


def test_rough_noise_is_normal_along_any_direction_and_never_repeats():
    noise = rough_normal((200, *LARGE), 0.1, torch.Generator().manual_seed(0)).flatten(1)
    assert stats.kstest(noise[0], "norm", (0, 0.1)).pvalue > 0.01
    for direction in (Halfspace(LARGE).normal.flatten(), torch.ones(noise.shape[1]) / noise.shape[1] ** 0.5):
        assert stats.kstest(noise @ direction, "norm", (0, 0.1)).pvalue > 0.01
    assert torch.pdist(noise[:50]).min() > 0.97 * 0.1 * (2 * noise.shape[1]) ** 0.5


def test_a_large_inputs_certificate_is_tested_on_exact_noise(monkeypatch):
    """With the search's noise spoilt, the certifier's samples still have the deviation that it claims."""
    monkeypatch.setattr("cert_lightning.core.streams._runs", lambda sigma: torch.zeros(2**12, 32))
    seen = []

    def model(inputs):
        seen.extend(inputs)
        return (inputs - 0.5).flatten(1).norm(dim=1) > 0.1

    (record,) = cl.evaluate(model, *grey(1, LARGE), budget=40, referee_samples=0)
    deviations = [float((query - record.certificate.center).std()) for query in seen]
    assert sum(abs(deviation - 0.025) < 0.001 for deviation in deviations) >= record.certificate.evidence.samples > 0
    assert type(record.certificate.noise) is cl.noise.Gaussian


def test_each_device_gets_so_many_processes():
    assert pl.Trainer(accelerator="cpu", devices=2, strategy=SharedDevices(3), logger=False).world_size == 6
    strategy = SharedDevices(2)
    strategy.parallel_devices = [torch.device("cuda", index) for index in (0, 3)]
    assert sorted(device.index for device in strategy.parallel_devices) == [0, 0, 3, 3]
    with pytest.raises(cl.UsageError, match="at least 1"):
        SharedDevices(0)
