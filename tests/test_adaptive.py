"""An attacker who adapts to refusals, the accounts that it needs, and the benign users who get flagged."""

import json
from itertools import count

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import norm
from support import Halfspace, UniformBox, grey, own_photos, rows

import cert_lightning as cl
from cert_lightning.attacks import NES, Adaptive, Auto, Certifiable, Guided, HopSkipJump
from cert_lightning.data import CIFAR10
from cert_lightning.detectors import Blacklight, Detector, NearestNeighbor
from cert_lightning.metrics.summary import summarise

SHAPE = (3, 16, 16)
FIVE = ("Blacklight", "PIHA", "StatefulDetection", "NearestNeighbor", "NoiseDetector")


class Rough(Detector):
    """Rejects fine colour."""

    reject, remembers = True, False

    def watch(self, generator):
        return lambda queries: (queries[:, 0] - queries[:, 1]).diff(3).diff(3, 1).std((1, 2)) > 0.03


class Every(Detector):
    """Flags each `nth` query of an account."""

    def __init__(self, nth, reject=False, ban_after=None):
        self.nth, self.reject, self.ban_after = nth, reject, ban_after

    def watch(self, generator):
        seen = []

        def watcher(queries):
            seen.extend(range(len(queries)))
            return torch.arange(len(seen) - len(queries) + 1, len(seen) + 1) % self.nth == 0

        return watcher


class Listener(cl.attacks.Attack):
    """Asks about the clean input, and keeps what it hears."""

    def __init__(self):
        self.heard = []

    def run(self, problem):
        while True:
            self.heard += (yield problem.clean.expand(3, *problem.clean.shape)).tolist()


def smooth_halfspace(gap):
    model = Halfspace(SHAPE, gap)
    normal = F.interpolate(model.normal[None, :, :4, :4], SHAPE[1:], mode="bicubic")[0]
    model.normal = normal / normal.norm()
    return model


def fine_halfspace(gap):
    """Like a network, it hardly feels smooth changes."""
    model = Halfspace(SHAPE, gap)
    normal = model.normal - F.avg_pool2d(model.normal, 2).repeat_interleave(2, 1).repeat_interleave(2, 2)
    model.normal = normal / normal.norm()
    return model


@pytest.mark.parametrize(
    "attack", [Guided(0.5), NES(0.5, "l2"), HopSkipJump(0.5)], ids=lambda each: type(each).__name__
)
def test_it_lands_one_answered_example_where_the_plain_attack_is_blocked(attack):
    """Two queries within these radii are always nearer than the threshold, so only one can get an answer."""
    model, settings = fine_halfspace(0.05), {"detectors": [NearestNeighbor(reject=True)], "budget": 600}
    (plain,) = cl.evaluate(model, *grey(1, SHAPE), attack=attack, **settings)
    (record,) = cl.evaluate(model, *grey(1, SHAPE), attack=Adaptive(attack), **settings)
    assert (plain.status, record.status, record.wrong_answers) == ("blocked", "success", 1)
    assert record.distance <= attack.epsilon + 1e-5
    assert model.margin(record.adversarial[None]) > 0
    assert record.flagged_queries <= 3


def test_without_a_bound_it_ends_nearer_than_any_disguised_query_on_a_model_that_feels_the_fields():
    settings = {"attack": Adaptive(Guided()), "detectors": [NearestNeighbor(reject=True)], "budget": 700}
    (record,) = cl.evaluate(Halfspace(SHAPE, 0.1), *grey(1, SHAPE), **settings)
    assert 0.1 <= record.distance < 0.04 * 768**0.5 * 0.7


def test_the_disguise_is_as_faint_as_the_detector_allows():
    def distance_of_queries(threshold):
        seen = []

        def model(batch):
            seen.extend((batch - 0.5).square().mean((1, 2, 3)).sqrt().tolist())
            return [0] * len(batch)

        detectors = [NearestNeighbor(threshold, reject=True)]
        cl.evaluate(model, *grey(1, SHAPE), attack=Adaptive(Listener()), detectors=detectors, budget=200)
        return np.median(seen)

    assert distance_of_queries(0.0) == 0
    for threshold in (0.01, 0.06):
        assert threshold < distance_of_queries(threshold) < 1.6 * threshold


@pytest.mark.parametrize("make", [lambda: Adaptive(Guided(0.6)), lambda: Auto("l2", 0.6)], ids=["Adaptive", "Auto"])
@pytest.mark.parametrize("detectors", [[Rough()], [Rough(), NearestNeighbor(reject=True)]], ids=["noise", "both"])
def test_it_softens_what_looks_noisy(make, detectors):
    (record,) = cl.evaluate(smooth_halfspace(0.1), *grey(1, SHAPE), attack=make(), detectors=detectors)
    assert record.status == "success"
    assert not Rough().watch(None)(record.adversarial[None])


@pytest.mark.parametrize(
    "attack", [Adaptive(Guided(0.5, feedback="scores")), Auto("l2", 0.5)], ids=["Adaptive", "Auto"]
)
def test_it_follows_scores_of_any_scale(attack):
    model = fine_halfspace(0.05)
    settings = {"attack": attack, "detectors": [NearestNeighbor(reject=True)], "budget": 600}
    (record,) = cl.evaluate(lambda batch: 1000 * model(batch), *grey(1, SHAPE), **settings)
    assert record.status == "success", record.message


class Regular(Detector):
    """Rejects everything while the last 30 steps between queries have about one length."""

    reject = True

    def watch(self, generator):
        seen = []

        def is_regular(query):
            seen.append(query.flatten())
            steps = torch.stack(seen[-31:]).diff(dim=0).norm(dim=1)
            return len(steps) == 30 and bool(steps.quantile(0.8) <= 1.3 * steps.quantile(0.2))

        return lambda queries: torch.tensor([is_regular(query) for query in queries])


def test_it_waits_out_a_detector_of_sequences_and_then_varies_its_steps():
    listener, detectors = Listener(), [Regular(), NearestNeighbor(reject=True)]
    (record,) = cl.evaluate(
        Halfspace(SHAPE, 9), *grey(1, SHAPE), attack=Adaptive(listener), detectors=detectors, budget=300
    )
    assert record.detections["Regular"].first < 60
    assert record.unanswered < 60
    assert set(listener.heard) == {0}


def test_a_refusal_never_reaches_the_attack_as_an_answer_and_each_redraw_is_billed():
    model, listener = Halfspace(gap=5), Listener()
    (record,) = cl.evaluate(model, *grey(1), attack=Adaptive(listener), detectors=[Every(7, reject=True)], budget=100)
    assert set(listener.heard) == {0}
    assert (record.queries, record.unanswered) == (100, 14)
    assert len(listener.heard) <= 100 - 14 - 2
    assert model.rows == record.queries + record.overhead


def test_it_finds_a_detector_that_lets_a_few_repeats_pass():
    detectors = [NearestNeighbor(0.02, reject=True, neighbors=6)]
    (record,) = cl.evaluate(
        Halfspace(SHAPE, 9), *grey(1, SHAPE), attack=Adaptive(Listener()), detectors=detectors, budget=150
    )
    assert 0 < record.unanswered < 15


def test_it_drops_fields_that_do_not_make_refusals_rarer():
    def model(batch):
        latest[:] = batch
        return Halfspace(gap=5)(batch)

    latest = []
    cl.evaluate(model, *grey(1), attack=Adaptive(Listener()), detectors=[Every(7, reject=True)], budget=60)
    assert (latest[-1] == 0.5).all()


def test_auto_takes_abstentions_near_the_boundary_for_no_detector():
    plane, seen = Halfspace(SHAPE, 0.2), []

    def model(batch):
        seen.extend(batch)
        return torch.bucketize(plane.margin(batch), torch.tensor([-0.1, 0.1])).apply_([0, -1, 1].__getitem__)

    model.abstains = True
    (record,) = cl.evaluate(model, *grey(1, SHAPE), attack=Auto("l2", 0.8), budget=3000)
    assert record.unanswered > 50
    assert record.certificate  # which a disguised search does not try for


def test_auto_takes_one_unanswered_repeat_for_no_detector():
    class Second(Every):
        def watch(self, generator):
            numbers = count(1)
            return lambda queries: torch.tensor([next(numbers) == self.nth for _ in queries])

    detectors = [Second(2, reject=True)]
    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=Auto("l2", 0.8), detectors=detectors)
    assert (record.unanswered, record.status, bool(record.certificate)) == (1, "success", True)


@pytest.mark.parametrize("batch", [1, 7, 200])
def test_a_ban_opens_an_account_that_no_detector_remembers(batch):
    detectors = [Every(5, ban_after=3), Every(16, reject=True)]
    (record,) = cl.evaluate(Halfspace(gap=5), *grey(1), attack=UniformBox(rows=batch), detectors=detectors, budget=100)
    assert (record.accounts, record.unanswered, record.flagged_queries) == (1 + 100 // 15, 100 // 15, 20)
    assert record.detections["Every 2"].flagged == 0


def test_adapting_saves_accounts():
    settings = {"detectors": [Blacklight(ban_after=2)], "budget": 300}
    plain, adaptive = (
        cl.evaluate(Halfspace(SHAPE), *grey(1, SHAPE), attack=attack, **settings)[0].accounts
        for attack in (HopSkipJump(), Adaptive(HopSkipJump()))
    )
    assert adaptive <= 10 < 50 <= plain


@pytest.mark.parametrize(("budget", "streams", "flagged"), [(9, 11, 0), (10, 10, 1), (101, 0, None)])
def test_benign_streams_are_as_long_as_the_attack(budget, streams, flagged):
    settings = {"attack": UniformBox(), "detectors": [Every(10)], "benign": torch.rand(100, 3, 8, 8)}
    found = summarise(cl.evaluate(Halfspace(gap=5), *grey(1), budget=budget, **settings))["detectors"]["Every"]
    assert found["false_positive_rate"]["value"] == 0.1
    assert found["flagged_streams"] == {"value": flagged, "count": streams}


def test_smooth_noise_has_its_size_and_its_certificate_holds_but_cannot_shift(tmp_path):
    noise, model = cl.noise.Smooth(0.03), smooth_halfspace(0.6)
    for shape in [SHAPE, (1, 5, 40), (900,)]:
        drawn = noise.sample((2000, *shape), torch.Generator().manual_seed(0))
        assert float(drawn.square().mean().sqrt()) == pytest.approx(0.03, rel=0.02)
        assert drawn.diff().std() < 0.5 * 0.03

    (record,) = cl.evaluate(model, *grey(1, SHAPE), attack=Certifiable(0.5, noise))
    record.certificate.save(tmp_path / "certificate")
    loaded = cl.Certificate.load(tmp_path / "certificate")
    deviation = (noise.sample((4000, *SHAPE)) * model.normal).sum((1, 2, 3)).std()
    assert norm.cdf(model.margin(loaded.center[None]) / deviation) >= 0.5
    assert loaded.sample(2).equal(record.certificate.sample(2))
    with pytest.raises(cl.UsageError, match="correlated"):
        loaded.shift(torch.full(SHAPE, 1e-4))


def test_five_rejecting_detectors_stop_neither_the_attack_nor_a_certificate(real_data):
    model, examples = cl.load("cifar10-resnet20"), CIFAR10(root=real_data).test_examples[:62]
    images = torch.stack([model.domain.read(example.source) for example in examples])
    guards = {"detectors": [getattr(cl.detectors, name)(reject=True) for name in FIVE], "benign": images[4:]}
    records = cl.evaluate(model, images[:4], attack=Adaptive(Guided(2.0)), budget=200, **guards)
    assert sum(record.status == "success" for record in records) >= 3
    repeated = records[0].detections["NearestNeighbor"]
    assert repeated.false_positives == 0 < repeated.shots / 2 < repeated.flagged_shots

    (record,) = cl.evaluate(model, images[:1], attack=Certifiable(noise=cl.noise.Smooth()), budget=150, **guards)
    assert cl.verify(record.certificate, model, samples=300, seed=0, **guards).verdict == "confirmed"


def test_a_pass_against_an_attack_that_does_not_adapt_says_so(cli, tmp_path):
    guarded = [*own_photos(tmp_path, 2), "--model.detectors+=NearestNeighbor", "--model.detectors.reject=true"]
    attack = ["--model.attack=HopSkipJump", "--model.attack.epsilon=0.3", "--model.budget=100"]
    assert "blocked 2 of the attacks, which did not adapt" in cli(*guarded, *attack, "--require=0.5")
    assert "--model.attack Auto" in (tmp_path / "run" / "report.html").read_text()


def test_the_command_runs_it_and_reports_accounts(cli, tmp_path):
    attack = ["--model.attack=Adaptive", "--model.attack.attack=Guided", "--model.attack.attack.epsilon=3"]
    printed = cli(*own_photos(tmp_path), *attack, "--model.detectors+=NearestNeighbor", "--model.detectors.ban_after=1")
    assert "Accounts opened" in printed
    assert all(row["status"] == "success" and int(row["accounts"]) > 1 for row in rows(tmp_path / "run"))
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["epsilon"] == 3
    assert "banning NearestNeighbor" in (tmp_path / "run" / "report.html").read_text()
    assert "Reusing 3" in cli("attack", "--config", tmp_path / "run" / "config.yaml")


@pytest.mark.parametrize(
    ("make", "cause"), [(lambda: Adaptive(Guided), "instance"), (lambda: Blacklight(ban_after=0), "1 or more")]
)
def test_a_mistake_names_its_cause(make, cause):
    with pytest.raises(cl.UsageError, match=cause):
        make()
