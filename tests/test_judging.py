"""One rule for judging, checked from outside the engine."""

import json
from statistics import fmean

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from support import SHAPE, Coin, Halfspace, UniformBox, grey, own_photos

import cert_lightning as cl
from cert_lightning import attacks, defenses, detectors
from cert_lightning.__main__ import main
from cert_lightning.attacks.baseline import Baseline
from cert_lightning.certify.bound import Bound
from cert_lightning.core.errors import AuditWarning
from cert_lightning.metrics.summary import summarise

WEIGHTS = 0.3 * torch.randn(192, 10, generator=torch.Generator().manual_seed(0))
IMAGES = (torch.rand(5, *SHAPE, generator=torch.Generator().manual_seed(1)) * 255).round() / 255
STANDARD = [kind for kind in map(vars(attacks).get, attacks.__all__) if issubclass(kind, Baseline)]
RADII = {"linf": 0.031, "l2": 0.4}
ATTACKS = {
    **{f"{kind.__name__}-{norm}": kind(RADII[norm], norm) for kind in STANDARD for norm in kind.norms},
    "unbounded": attacks.HopSkipJump(),
    "PointWise": attacks.PointWise(),
    "SparseEvo": attacks.SparseEvo(),
    "WithNoise": attacks.WithNoise(attacks.Square(0.02), cl.noise.Gaussian(0.01), 0.4),
    "Auto": attacks.Auto(epsilon=0.031),
    "Adaptive": attacks.Adaptive(attacks.Guided(0.4)),
    "Adaptive scores": attacks.Adaptive(attacks.Square(0.031)),
    "Adaptive certifiable": attacks.Adaptive(attacks.Certifiable(noise=cl.noise.Smooth())),
    "bounded": attacks.Certifiable(norm="linf", epsilon=0.031),
    "guided": attacks.Certifiable(),
    "paper": attacks.Certifiable(search="paper"),
    "hopeless": attacks.Certifiable(p=0.92),
}


def linear(batch):
    return (batch.flatten(1) - 0.5) @ WEIGHTS


def accuracy(records):
    return summarise(records)["accuracy_under_attack"]


def is_grey(batch):
    return (batch == 0.5).flatten(1).all(1)


class Wiretap(detectors.Detector):
    """Stands where the attacker does: the last detector sees each query, and the first defense sees its answer."""

    def __init__(self, others):
        self.others, self.pending, self.answered = others, None, []
        tap = self

        class Answers(defenses.Defense):
            independent_rows = True

            def answer(self, inputs, generator, ask):
                refused, tap.pending = tap.pending, None
                outputs = yield from ask(inputs)
                if refused is not None:
                    tap.answered += list(zip(inputs[~refused], outputs[~refused], strict=True))
                return outputs

        self.defense, self.reject = Answers(), True

    def prepare(self, model, benign):
        self.others = [other.prepare(model, benign)[0] for other in self.others]
        return self, benign.split(0)[0]

    def watch(self, generator):
        watchers = [(other.watch(generator), other.reject) for other in self.others]

        def flags(queries):
            self.pending = torch.zeros(len(queries), dtype=torch.bool)
            for watcher, reject in watchers:
                self.pending |= watcher(queries) & reject
            return self.pending

        return flags


DEFENSES = {
    "none": [],
    "denoised": [defenses.Denoised(lambda batch: (batch * 63).round() / 63)],
    "pre": [defenses.RandPre(0.02)],
    "post": [defenses.RandPost(0.2)],
    "smoothed": [defenses.Smoothed(0.01, 12, 0.01, 0)],
}
DETECTORS = [None, *(name for name in detectors.__all__ if name != "Detector")]


@pytest.mark.filterwarnings("ignore::cert_lightning.core.errors.AuditWarning")
@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
@settings(max_examples=6)
@given(data=st.data())
def test_a_model_that_was_fooled_is_never_accurate_and_every_example_is_real(attack, data):
    def model(batch):  # its rounding depends on the batch, as that of real kernels does
        return linear(batch) + 1e-5 * torch.linspace(-1, 1, 10) * (len(batch) % 3 - 1)

    guards = DEFENSES[data.draw(st.sampled_from(["none", "none", *DEFENSES]))]
    detector = data.draw(st.sampled_from([None, None, *DETECTORS]))
    tap = Wiretap([getattr(detectors, detector)(reject=data.draw(st.booleans()))] if detector else [])
    image, rounded = IMAGES[data.draw(st.integers(0, 4))], data.draw(st.booleans())
    label = int(linear(image[None]).argmax())
    target = (label + 1) % 10 if attack.has_targeted_form and data.draw(st.integers(0, 3)) == 3 else None
    options = {"defenses": [tap.defense, *guards], "detectors": [tap], "rounded": rounded, "targets": target}
    (record,) = cl.evaluate(model, image[None], [label], attack=attack, budget=160, referee_samples=0, **options)
    assert record.status != "error", record.message
    assert len(tap.answered) <= record.queries <= 160

    def is_within(query):
        size = (query - image).norm(p={"l2": 2, "linf": torch.inf, "l0": 0}[attack.norm])
        return attack.epsilon is None or size <= attack.epsilon + 2e-6

    wrong = [query for query, scores in tap.answered if scores.isfinite().all() and scores.argmax() != label]
    assert record.wrong_answers == sum(map(is_within, wrong))
    if record.adversarial is not None:
        assert is_within(record.adversarial)
        assert any(map(record.adversarial.equal, wrong))
    if rounded:
        assert all(query.equal((query * 255).round() / 255) for query, _ in tap.answered)
    if any(guard.random for guard in guards):
        assert (record.adversarial is not None) == (record.wrong_answers > 0)
    elif record.status != "already_wrong":
        assert accuracy([record]) == (record.wrong_answers == 0)
        if record.adversarial is not None:
            alone = record.adversarial[None]
            assert model(guards[0].before(alone, None) if guards else alone).argmax() != label


@pytest.mark.parametrize("defense", [defenses.RandPre(0.1), defenses.RandPost(0.1 * 2**0.5)], ids=repr)
@pytest.mark.parametrize(
    "attack", [attacks.Square(0.02), UniformBox(0.1, 0.1), attacks.Certifiable()], ids=["Square", "box", "certifiable"]
)
def test_under_a_random_defense_the_accuracy_is_unbiased(attack, defense):
    """Both add noise of deviation 0.1 to the margin. Reusing the draws that chose an example would bias it by 0.1."""
    model, count = Halfspace(gap=0.12), 60
    options = {"defenses": [defense], "budget": 60, "referee_samples": 0, "batch_size": 256}
    records = cl.evaluate(model, *grey(count), attack=attack, **options)
    fooled = [record for record in records if record.adversarial is not None]
    rates = [norm.cdf(float(model.margin(record.adversarial[None])) / 0.1) for record in fooled]
    deviation = sum(rate * (1 - rate) / 40 for rate in rates) ** 0.5 / count
    assert len(fooled) > count / 2
    assert accuracy(records) == pytest.approx(1 - sum(rates) / count, abs=3 * deviation + 1e-3)


@pytest.mark.parametrize("attack", [UniformBox(epsilon=0.3), attacks.Certifiable()], ids=["standard", "certifiable"])
def test_an_example_that_fools_45_percent_of_draws_leaves_55(attack):
    records = cl.evaluate(Coin(0.45), *grey(40), attack=attack, budget=100, batch_size=64)
    assert accuracy(records) == pytest.approx(0.55, abs=0.04)


def test_a_lucky_draw_does_not_end_an_attack_and_its_recheck_is_billed():
    model = Halfspace(gap=0.2)
    options = {"attack": UniformBox(0.3, 0.3, rows=1), "defenses": [defenses.RandPost(0.2)], "budget": 600}
    records = cl.evaluate(model, *grey(8), **options)
    assert sum(record.queries + record.overhead for record in records) == model.rows
    for record in records:
        assert record.queries >= record.trace[0][0] + 16
        assert record.queries == 600 or record.example_frequency > 0.6
    assert accuracy(records) < 0.15


@pytest.mark.parametrize("search", ["guided", "paper"])
def test_fooled_but_not_certified_counts_against_the_model_and_spends_the_budget(search):
    def patchy(batch):  # fooled by half of all queries, wherever they are
        return ((batch.flatten(1) * 255).round().sum(1) % 2).long() * ~is_grey(batch)

    with pytest.warns(AuditWarning, match="can hardly prove p = 0.85"):
        records = cl.evaluate(patchy, *grey(3), attack=attacks.Certifiable(0.85, search=search), budget=200)
    for record in records:
        assert (record.status, record.outcome, record.queries) == ("abstained", "fooled, not certified", 200)
        assert record.trace[-1][1] == record.distance
        assert record.rpqs
    summary = summarise(records)
    assert (summary["accuracy_under_attack"], summary["fooled_not_certified"]) == (0, 3)
    assert summary["details"]["certified_rate"]["count"] == 3


def test_what_fooled_the_model_before_an_error_still_counts():
    class Crashes(UniformBox):
        def run(self, problem):
            yield (problem.clean + Halfspace().normal)[None]
            raise RuntimeError("broken")

    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=Crashes())
    assert (record.status, record.undecided, record.accuracy) == ("error", False, 0)


def test_rounding_that_depends_on_the_batch_costs_no_example():
    def model(batch):
        return linear(batch) + 1e-5 * torch.randn(10, generator=torch.Generator().manual_seed(len(batch)))

    for record in cl.evaluate(model, IMAGES, attack=attacks.HopSkipJump(), budget=1000):
        assert model(record.adversarial[None]).argmax() != record.prediction
        assert record.distance < 1.02 * record.trace[-1][1]


@given(
    st.sampled_from(["l2", "linf"]), st.floats(0.3, 12), st.sampled_from([cl.Images(), cl.Audio()]), st.integers(0, 99)
)
def test_rounding_keeps_a_point_within_the_bound_and_near_where_it_was(name, steps, domain, seed):
    generator = torch.Generator().manual_seed(seed)
    clean = domain.quantize(0.1 + 0.5 * torch.rand(300, generator=generator))
    bound = Bound(name, steps * domain.step * (300**0.5 if name == "l2" else 1))
    offsets = torch.randn(4, 300, generator=generator)
    points = domain.clip(bound.project(clean + (offsets.sign() if seed % 2 else offsets), clean))
    rounded = bound.quantize(points, clean, domain)
    assert rounded.equal(domain.quantize(rounded))
    assert (rounded - clean).norm(p=2 if name == "l2" else torch.inf, dim=1).max() <= bound.epsilon * 1.00001 + 2e-6
    assert (rounded - points).abs().max() <= domain.step * 1.01


@pytest.mark.parametrize(
    ("attack", "reference"),
    [
        (attacks.Square(0.031), attacks.Square(7 / 255)),
        *((kind(0.4, "l2"),) * 2 for kind in (attacks.Square, attacks.NES, attacks.CGBA, attacks.SignOpt)),
        *((kind(8 / 255, "linf"),) * 2 for kind in (attacks.Bandit, attacks.RayS, attacks.HopSkipJump)),
    ],
    ids=lambda attack: type(attack).__name__,
)
def test_an_attack_loses_almost_nothing_by_rounding(attack, reference):
    def successes(attack, rounded):
        records = cl.evaluate(linear, IMAGES, attack=attack, rounded=rounded, budget=1000)
        return sum(record.status == "success" for record in records)

    assert successes(attack, True) >= successes(reference, False) - 1 > 0


def test_a_rounded_model_gets_only_the_grid_from_the_first_check_on():
    def strict(batch):
        assert batch.equal((batch * 255).round() / 255)
        return linear(batch)

    (record,) = cl.evaluate(strict, IMAGES[:1] * 0.99, attack=attacks.CGBA(), rounded=True, budget=100)
    assert (record.status, record.saved_frequency) == ("success", 1)


SILENT = {
    "NaN": lambda batch: Halfspace()(batch).masked_fill(~is_grey(batch)[:, None], torch.nan),
    "outage": lambda batch: is_grey(batch).long() - 1,
    "plus and minus": lambda batch: 1 - 2 * (Halfspace(gap=0.3).margin(batch) > 0).long(),
}


@pytest.mark.parametrize("attack", [UniformBox(epsilon=0.3), attacks.Certifiable()], ids=["standard", "certifiable"])
@pytest.mark.parametrize("model", SILENT.values(), ids=SILENT)
def test_no_answer_is_not_robustness(model, attack):
    summary = summarise(cl.evaluate(model, grey(2)[0], attack=attack, budget=300))
    assert (summary["accuracy_under_attack"], summary["undecided"]) == (None, 2)
    assert summary["unanswered_rate"] > 0


def test_smoothing_does_not_hide_a_model_that_gives_no_answer():
    def model(batch):
        return Halfspace()(batch).masked_fill((batch - 0.5).flatten(1).std(1)[:, None] > 0.05, torch.nan)

    options = {"attack": UniformBox(epsilon=0.3), "defenses": DEFENSES["smoothed"], "budget": 200}
    assert cl.evaluate(model, *grey(1), **options)[0].status == "undecided"


def test_a_model_that_declares_its_abstentions_withstands_the_attack():
    def model(batch):
        return SILENT["outage"](batch)

    model.abstains = True
    assert accuracy(cl.evaluate(model, *grey(1), attack=UniformBox(epsilon=0.3), budget=50)) == 1


def test_an_infinite_score_is_an_answer():
    def model(batch):
        return Halfspace()(batch).masked_fill(Halfspace()(batch) * torch.tensor([0, 1]) > 0, torch.inf)

    assert accuracy(cl.evaluate(model, *grey(2), attack=attacks.Square(0.1))) == 0


def test_undecided_inputs_are_shown_and_set_the_exit_status(cli, tmp_path, monkeypatch):
    def model(batch):
        return torch.where((batch.flatten(1).amin(1) * 255 > 89.5) & (batch.flatten(1).amax(1) * 255 < 153.5), 0, -1)

    monkeypatch.setattr("support.picky", model, raising=False)
    printed = cli(*own_photos(tmp_path, 2, "support:picky"), status=3)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["undecided"], summary["accuracy_under_attack"]) == (2, None)
    for shown in (printed, (tmp_path / "run" / "report.html").read_text()):
        assert "Undecided inputs" in shown
        assert "Queries left unanswered" in shown


def test_the_page_gives_real_examples_first_and_what_survives_saving(cli, tmp_path):
    cli(*own_photos(tmp_path))
    page, records = (tmp_path / "run" / "report.html").read_text(), list(cl.read_records(tmp_path / "run"))
    distance = fmean(float(record.adversarial.dist(record.clean)) for record in records)
    assert page.index(f"examples lie at a mean l2 distance of {distance:.3g}") < page.index("The centres")
    assert "Accuracy under attack, at any distance" in page
    assert "Examples that survive saving" in page


def test_verify_refutes_a_constant_model():
    (record,) = cl.evaluate(Halfspace(), *grey(1))
    assert cl.verify(record.certificate, lambda batch: torch.ones(len(batch))).verdict == "refuted"


def test_verify_is_inconclusive_on_few_samples_or_behind_a_rejecting_detector(cli, tmp_path, monkeypatch):
    cli(*own_photos(tmp_path, 1))
    command = ["verify", tmp_path / "run/certificates/0.png.safetensors", "--config", tmp_path / "run/config.yaml"]
    assert cli(*command, "-n", 2, "--seed", 0, status=3).startswith("inconclusive")
    assert cli(*command, "--seed", 0).startswith("confirmed")

    detector = "{class_path: NearestNeighbor, init_args: {reject: true, prefill: 1}}"
    (overlay := tmp_path / "overlay.yaml").write_text(f"model: {{batch_size: 3, detectors: [{detector}]}}")
    monkeypatch.setenv("ROW_LOG", str(log := tmp_path / "rows"))
    printed = cli(*command, "--config", overlay, "--target", "support:logged_brightness", "--seed", 0, status=3)
    assert "Detectors rejected 999 samples" in printed
    assert max(map(int, log.read_text().split())) == 3


def test_the_command_says_at_the_start_that_p_can_hardly_be_proved(tmp_path, capsys):
    main([*map(str, own_photos(tmp_path, 1)), "--model.attack.p=0.95"])
    assert capsys.readouterr().err.startswith("warning: a budget of 200 can hardly prove p = 0.95")


def test_answers_that_go_missing_at_random_do_not_add_to_the_accuracy():
    lost = Coin(0.3)

    def model(batch):
        return Halfspace()(batch).argmax(1).masked_fill(lost(batch), -1)

    assert accuracy(cl.evaluate(model, *grey(4), attack=UniformBox(epsilon=0.3), budget=100)) == 0
