"""A folder's results are reused only for the same audit, and nobody else's files are replaced."""

import json

import pytest
import soundfile
import torch
from support import Coin, Halfspace, brightness_scores, grey, make_photos, own_photos, rows, spectrum, voice
from torch import nn

import cert_lightning as cl
from cert_lightning.targets import Function


def test_python_gets_the_commands_folder_and_says_when_it_reuses_it(cli, tmp_path, capsys):
    cli(*own_photos(tmp_path, 2, "support:brightness_scores"))
    photos, model = sorted((tmp_path / "photos").iterdir()), brightness_scores
    options = {"ids": [photo.name for photo in photos], "budget": 200, "run_dir": tmp_path / "notebook"}
    cl.evaluate(model, photos, **options)
    listings = [
        sorted(path.relative_to(run) for path in run.rglob("*")) for run in (tmp_path / "run", options["run_dir"])
    ]
    assert listings[0] == listings[1]
    assert rows(tmp_path / "run") == rows(options["run_dir"])
    records = cl.evaluate(model, photos, **options)
    assert "Reusing 2 of 2" in capsys.readouterr().out
    stored = cl.read_records(options["run_dir"])
    assert [each.queries for each in stored] == [each.queries for each in stored] == [each.queries for each in records]
    with pytest.raises(cl.UsageError, match=r"model\.attack\.p was 0\.1"):
        cl.evaluate(model, photos, attack=cl.attacks.Certifiable(0.2), **options)


def reader(form, plane):
    return {
        "labels": lambda batch: plane(batch).argmax(1),
        "logits": lambda batch: plane(batch),
        "confident": lambda batch: (500 * plane(batch)).softmax(1),
    }[form]


@pytest.mark.parametrize("form", ["labels", "logits", "confident"])
def test_a_function_whose_model_changed_a_little_does_not_get_the_old_results(form, tmp_path):
    options = {"budget": 50, "run_dir": tmp_path}
    for _ in range(2):
        cl.evaluate(reader(form, Halfspace()), *grey(2), **options)
    with pytest.raises(cl.UsageError, match="answers changed"):
        cl.evaluate(reader(form, Halfspace(gap=0.205)), *grey(2), **options)


def test_a_random_function_resumes_only_on_its_owners_word(tmp_path):
    cl.evaluate(Coin(0.5), *grey(1), budget=50, run_dir=tmp_path / "a")
    with pytest.raises(cl.UsageError, match="vouch for it"):
        cl.evaluate(Coin(0.5), *grey(1), budget=50, run_dir=tmp_path / "a")
    for seed in range(2):
        cl.evaluate(Function(Coin(0.5, seed), version="1"), *grey(1), budget=50, run_dir=tmp_path / "b")
    with pytest.raises(cl.UsageError, match="the model changed"):
        cl.evaluate(Function(Coin(0.5), version="2"), *grey(1), budget=50, run_dir=tmp_path / "b")


def test_a_changed_forward_or_layer_is_another_model():
    class Changed(Halfspace):
        def forward(self, inputs):
            return 2 * super().forward(inputs)

    Changed.__name__ = "Halfspace"
    relu, tanh = (nn.Sequential(Halfspace(), layer) for layer in (nn.LeakyReLU(), nn.Tanh()))
    for model, other in [(Halfspace(), Changed()), (relu, tanh)]:
        (record,) = cl.evaluate(model, *grey(1), budget=100)
        assert [cl.verify(record.certificate, each, samples=5).same_target for each in (model, other)] == [True, False]


def test_a_model_that_changes_during_the_run_gets_no_certificate():
    plane = Halfspace()

    def model(batch):
        plane.gap = 0.2 if plane.rows < 40 else 0.1
        return plane(batch)

    (record,) = cl.evaluate(model, *grey(1), budget=100)
    assert (record.status, record.certificate) == ("error", None)
    assert "changed during the run" in record.message


def test_a_resumed_run_tries_its_errors_again_and_keeps_their_count(tmp_path):
    plane, broken = Halfspace(), True
    inputs, labels = grey(2)
    inputs[1, 0, 0, 0] = 0.501

    def model(batch):
        outputs = plane(batch)
        return 1 / 0 if broken and (batch[:, 0, 0, 0] == inputs[1, 0, 0, 0]).any() else outputs

    assert [each.status for each in cl.evaluate(model, inputs, labels, run_dir=tmp_path)] == ["success", "error"]
    broken = False
    records = cl.evaluate(model, inputs, labels, run_dir=tmp_path)
    assert [record.status for record in records] == ["success", "success"]
    assert sum(record.queries + record.overhead for record in records) == plane.rows


def test_a_changed_benign_set_is_noticed(tmp_path):
    options = {"detectors": [cl.detectors.Blacklight()], "budget": 50, "run_dir": tmp_path}
    cl.evaluate(Halfspace(), *grey(1), benign=torch.rand(3, 3, 8, 8), **options)
    with pytest.raises(cl.UsageError, match="the benign data changed"):
        cl.evaluate(Halfspace(), *grey(1), benign=torch.rand(3, 3, 8, 8), **options)


def test_tradeoff_notices_changed_data(cli, tmp_path):
    photos = make_photos(tmp_path / "photos", [f"{index}.png" for index in range(8)])
    command = ["tradeoff", "--model.target=support:brightness_scores", "--model.detectors=[NearestNeighbor]"]
    command += ["--model.false_positive_rate=0.3", "--model.sigmas=[0.025]", "--model.budget=50", "--data.limit=1"]
    command[1:1] = ["--data=ImageFolder", f"--data.root={photos}", f"--run_dir={tmp_path / 'run'}"]
    cli(*command)
    assert "Reusing" in cli(*command)
    (photos / "7.png").write_bytes((photos / "6.png").read_bytes())
    assert "the data changed" in cli(*command, status=2)


@pytest.mark.parametrize("content", ["{}", "[1]", "not JSON", '{"format": 1, "settings": {}, "cells": []}'])
@pytest.mark.parametrize("command", ["attack", "report", "sweep"])
def test_another_tools_folder_is_left_alone(cli, tmp_path, command, content):
    attack, folder = own_photos(tmp_path, 1), tmp_path / "run"
    folder.mkdir()
    names = ["sweep.json" if command == "sweep" else "run.json", "config.yaml", "results.csv", "report.html"]
    for name in names:
        (folder / name).write_text(content)
    sweep = ["sweep", "--config", "configs/sweeps/cifar10.yaml", "--run_dir", folder]
    cli(*{"attack": attack, "report": ["report", folder], "sweep": sweep}[command], status=2)
    assert {path.name: path.read_text() for path in folder.iterdir()} == dict.fromkeys(names, content)


def test_a_certificate_is_not_saved_over_another_file(tmp_path):
    (record,) = cl.evaluate(Halfspace(), *grey(1), budget=100)
    (path := tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(cl.UsageError, match="not a certificate"):
        record.certificate.save(path)
    assert path.read_text() == "mine"


def test_an_audio_classifier_is_attacked_from_the_command_line(cli, tmp_path, monkeypatch):
    for name, speaker in {"low": 0, "high": 4}.items():
        (tmp_path / "clips" / name).mkdir(parents=True)
        soundfile.write(tmp_path / "clips" / name / "a.wav", voice(speaker), 16_000)
    monkeypatch.setattr("support.pitch", lambda clips: spectrum(clips)[:, [4, 8]].log(), raising=False)
    data = ["--data", "AudioFolder", "--data.root", tmp_path / "clips", "--data.classes", "[low, high]"]
    flags = ["--model.target", "support:pitch", "--model.budget", 200, "--data.seconds", 0.3]
    cli("attack", *data, *flags, "--run_dir", run := tmp_path / "run")
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["clean_accuracy"], summary["certified_rate"]) == (1, 1)
    assert "<audio" in (run / "report.html").read_text()
    assert cli("verify", next(run.glob("certificates/*")), "--config", run / "config.yaml").startswith("confirmed")
