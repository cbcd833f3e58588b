"""Auto, the gate, and the tables that compare runs."""

import csv
import json
from statistics import stdev

import pytest
import torch
from support import Halfspace, grey, own_photos, rows

import cert_lightning as cl
from cert_lightning.attacks import Auto, Guided, Square
from cert_lightning.data import CIFAR10
from cert_lightning.metrics.curves import accuracy_by_queries, accuracy_by_radius
from cert_lightning.metrics.verdict import verdict

AUTO = ["--model.attack", "Auto", "--model.attack.epsilon"]


def fooled(model, attack, budget=600, count=4, **options):
    return sum(record.fooled for record in cl.evaluate(model, *grey(count), attack=attack, budget=budget, **options))


@pytest.mark.parametrize("feedback", ["scores", "labels"])
@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.06), ("l2", 0.6)])
def test_auto_takes_the_best_feedback_and_certifies_what_it_finds(norm, epsilon, feedback):
    plane = Halfspace()
    model = plane if feedback == "scores" else lambda batch: plane(batch).argmax(1)
    for record in cl.evaluate(model, *grey(2), attack=Auto(norm, epsilon), budget=2000):
        assert (record.status, record.feedback, record.certificate.bound.epsilon) == ("success", feedback, epsilon)
        assert record.queries_to_fool < record.queries <= 2 * record.queries_to_fool + 220
        assert (plane.margin(record.certificate.sample(400)) > 0).float().mean() > 0.5


def test_without_a_certificate_it_stops_at_its_example():
    (record,) = cl.evaluate(Halfspace(), *grey(1), attack=Auto(epsilon=0.06, certify=None, labels_only=True))
    assert (record.status, record.feedback, record.certificate) == ("success", "labels", None)
    assert record.queries - record.queries_to_fool < 8


def test_it_falls_back_on_labels_when_scores_mislead():
    def misleading(batch):  # the label is right, and the margin shrinks away from the boundary
        margins = Halfspace().margin(batch)
        shown = margins.sign() * (1 + (-margins.abs()).exp())
        return torch.stack([-shown, shown], 1)

    assert fooled(misleading, Guided(0.04, "linf", "scores"), 1500) == fooled(misleading, Square(0.04), 1500) == 0
    assert fooled(misleading, Auto(epsilon=0.04), 1500) == 4


def record(accuracy, queries=10, distance=0.5):
    if accuracy is None:
        return cl.Record("", "error")
    example = (
        {"example_frequency": 1 - accuracy, "distance": distance, "queries_to_fool": queries} if accuracy < 1 else {}
    )
    return cl.Record("", "failed", 100, epsilon=1, trace=[(queries, distance)], **example)


@pytest.mark.parametrize(
    ("accuracies", "unfinished", "result"),
    [
        ([1, 1, 0, 0, 0], 0, "pass"),
        ([1, 0.9, 0, 0, 0], 0, "fail"),
        ([1, 1, 0, None, None], 0, "pass"),
        ([1, 0, None, None, None], 0, "inconclusive"),
        ([1, 1, 0, 0, 0], 1, "inconclusive"),
        ([1, 0, 0, None, None], 0, "fail"),
        ([None], 0, "inconclusive"),
    ],
)
def test_it_passes_only_with_every_undecided_input_counted_as_fooled(accuracies, unfinished, result):
    assert verdict(list(map(record, accuracies)), unfinished, 0.4)["result"] == result


def test_the_curves_fall_from_the_clean_accuracy():
    records = [record(0, 5, 0.9), record(0.5, 20, 0.2), record(1, 7, 3), cl.Record("", "already_wrong"), record(None)]
    assert accuracy_by_queries(records) == [(0, 0.75), (5, 0.5), (20, 0.375)]
    assert accuracy_by_radius(records) == [(0, 0.75), (0.2, 0.625), (0.9, 0.375), (3, 0.125)]


def test_the_gate_sets_the_exit_status_and_never_says_robust(cli, tmp_path):
    command, run = [*own_photos(tmp_path), *AUTO], tmp_path / "run"
    printed = cli(*command, "1/255", "--require", 0.4)
    stored = json.loads((run / "summary.json").read_text())["verdict"]
    assert (stored["result"], stored["accuracy"], stored["low"]) == ("pass", 1, pytest.approx(0.025 ** (1 / 3)))
    cli("report", run)
    for text in (printed, (run / "report.html").read_text()):
        assert "Not broken by 200 queries an input" in text
        assert "robust" not in text.replace(str(tmp_path), "").lower()
    (run / "records" / "0.png.safetensors").unlink()
    assert "Inconclusive" in cli("report", run, "--require", 0.9, status=3)

    assert "Failed" in cli(*command, "30/255", "--require", 0.4, "--run_dir", tmp_path / "wide", status=1)
    page = (tmp_path / "wide" / "report.html").read_text()
    assert (
        page.index("within linf 30/255") < page.index("30 grey levels") < page.index("magnified") < page.index("<pre>")
    )
    assert "Accuracy against queries" not in page  # three inputs make no curve


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "needs a bound"),
        ([*AUTO, 0.1, "--model.budget", 20], "would say nothing"),
        ([*AUTO, 0.1, "--require", 40], "0.4"),
    ],
)
def test_a_requirement_that_means_nothing_is_refused_before_any_query(cli, tmp_path, flags, cause):
    assert cause in cli(*own_photos(tmp_path), "--require", 0.4, *flags, status=2)
    assert not (tmp_path / "run").exists()


def test_runs_are_grouped_by_threat_model_with_seeds_pooled_and_the_worst_case(cli, tmp_path):
    plane, count, folders = Halfspace(), 12, []
    attacks = {
        "a": Square(0.03),
        "b": cl.attacks.SignHunter(0.03),
        "wide": Square(0.1),
        "labels": cl.attacks.RayS(0.03),
    }
    attacks["white"] = Guided(0.03, "linf", surrogate="target")
    accuracies = {}
    for name, seed in [("a", 0), ("a", 1), ("b", 0), ("b", 1), ("wide", 0), ("labels", 0), ("white", 0)]:
        folders.append(tmp_path / f"{name}{seed}")
        inputs = 0.5 + plane.normal * torch.linspace(-0.05, 0.19, count).view(-1, 1, 1, 1)
        records = cl.evaluate(plane, inputs, attack=attacks[name], budget=60, seed=seed, run_dir=folders[-1])
        accuracies[name, seed] = torch.tensor([record.accuracy for record in records])
    cli("report", *folders, "--out", out := tmp_path / "out")

    table = list(csv.DictReader((out / "table.csv").read_text().splitlines()))
    (worst,) = (row for row in table if row["row"] == "worst case")
    by_seed = [float(accuracies["a", seed].minimum(accuracies["b", seed]).mean()) for seed in (0, 1)]
    assert float(worst["accuracy_under_attack"]) == pytest.approx(sum(by_seed) / 2)
    pooled = next(row for row in table if row["name"] == "Square")
    assert float(pooled["accuracy_under_attack_spread"]) == pytest.approx(
        stdev(float(accuracies["a", seed].mean()) for seed in (0, 1))
    )
    markdown = (out / "table.md").read_text()
    assert markdown.count("## Halfspace") == (out / "table.tex").read_text().count("begin{tabular}") == 4
    assert markdown.count("White box: white0") == 2  # beside both groups at its radius
    assert "x 2 seeds" in markdown
    curve = [row for row in csv.DictReader((out / "curves.csv").read_text().splitlines()) if row["name"] == "wide0"]
    last = [row for row in curve if row["against"] == "queries"][-1]
    assert float(last["accuracy"]) == pytest.approx(float(accuracies["wide", 0].mean()))
    assert rows(folders[0])[0]["feedback"] == "scores"


def test_ids_take_a_range(tiny_data):
    assert [example.id for example in CIFAR10(tiny_data, ids="0..2").chosen()] == ["0", "1", "2"]
    assert [example.id for example in CIFAR10(tiny_data, ids=["3..4", 9]).chosen()] == ["3", "4", "9"]
