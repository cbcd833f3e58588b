"""The commands, as a user runs them."""

import json
import subprocess
import sys
from inspect import signature

import filelock
import pytest
import torch
import yaml
from support import ROOT, make_photos, own_photos, png, random_pixels, rows

import cert_lightning as cl
from cert_lightning.__main__ import COMMANDS, main
from cert_lightning.cli.help import BRIEF
from cert_lightning.models import Network
from cert_lightning.models.weights import save_network
from cert_lightning.training import Learner

CONFIGS = ROOT / "configs" / "attack"


def test_attack_sample_and_verify_on_real_images(cli, real_data, tmp_path):
    weights, run = real_data / "models" / "cifar10_resnet20.safetensors", tmp_path / "run"
    target = ["--model.target", weights, "--model.architecture", "resnet20", "--model.budget", 450]
    printed = cli("attack", "--config", CONFIGS / "cifar10.yaml", *target, "--data.ids", "[0,1,2]", "--run_dir", run)
    assert str(run / "report.html") in printed
    assert list(rows(run)[0])[:4] == ["id", "status", "queries", "distance"]
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["clean_accuracy"], summary["certified_rate"]) == (1, 1)
    assert summary["center_distance"] < 2
    assert (run / "report.html").read_text().count('alt="Before: ship') == 2

    certificate = run / "certificates" / "0.safetensors"
    verdict = cli("verify", certificate, "--config", run / "config.yaml", "--seed", 0)
    assert verdict.startswith("confirmed")
    assert "This is the model" in verdict
    verdict = cli("verify", certificate, "--target", "cifar10-resnet20-trades-linf", "-n", 300, status=1)
    assert verdict.startswith("refuted")
    assert "NOT the model" in verdict

    # The files, given back as a user's inputs with the true label, are the samples, and some fool the model.
    cli("sample", certificate, "-n", 40, "--out", tmp_path / "samples" / "3")
    data = ["--data", "ImageFolder", "--data.root", tmp_path / "samples", "--model.budget", 10]
    cli("attack", *target, *data, "--run_dir", tmp_path / "again")
    again = list(cl.read_records(tmp_path / "again"))
    assert torch.equal(torch.stack([record.clean for record in again]), cl.Certificate.load(certificate).sample(40))
    assert sum(record.status == "already_wrong" for record in again) >= 4


@pytest.mark.parametrize("config", sorted(path.name for path in CONFIGS.glob("*.yaml")))
def test_every_config_runs(cli, tiny_data, tmp_path, monkeypatch, hub_stand_ins, config):
    monkeypatch.chdir(tmp_path)
    save_network(
        Network(cl.Architecture("resnet8", classes=100)), tmp_path / "runs/cifar100-resnet20/model.safetensors", {}
    )
    cli(
        "attack",
        "--config",
        f"configs/attack/{config}",
        "--data.root",
        tiny_data,
        "--data.limit",
        2,
        "--model.budget",
        600 if config == "librispeech.yaml" else 100,
    )
    (run,) = tmp_path.glob(f"runs/{config.removesuffix('.yaml')}-*/results.csv")
    run = run.parent
    assert {row["status"] for row in rows(run)} <= {"success", "abstained", "failed", "already_wrong"}
    assert len(rows(run)) == 2


def test_overlays_and_numbers_as_people_type_them(cli, tmp_path):
    overlay = tmp_path / "overlay.yaml"
    overlay.write_bytes(
        b"\xef\xbb\xbfmodel:\r\n  defenses: [{class_path: RandPre, init_args: {sigma: 1e-3}}]\r\n"
        b"  attack: {class_path: Certifiable, init_args: {noise: {class_path: Laplace, init_args: {sigma: 8/255}}}}\r\n"
    )
    cli(
        *own_photos(tmp_path, 1),
        "--config",
        overlay,
        "--model.attack.epsilon=2550/255",
        "--model.attack.search",
        "paper",
    )
    (record,) = cl.read_records(tmp_path / "run")
    assert record.certificate.noise == cl.noise.Laplace(8 / 255)
    assert record.certificate.target == {"name": "brightness", "weights": None, "defenses": ["RandPre(sigma=0.001)"]}
    saved = tmp_path / "run" / "config.yaml"
    assert yaml.safe_load(saved.read_text())["model"]["attack"]["init_args"]["epsilon"] == 10
    assert "unknown" in cli("verify", next((tmp_path / "run/certificates").iterdir()), "--config", saved)
    cli("attack", "--config", saved)  # the saved config resumes its own run


@pytest.mark.parametrize(
    "attack",
    [
        "HopSkipJump",
        "{class_path: RandomSearch, init_args: {epsilon: 128/255}}",
        "{class_path: WithNoise, init_args: {attack: RayS, noise: {class_path: Gaussian, init_args: {sigma: 0.01}}}}",
    ],
)
def test_a_standard_attack_is_chosen_in_a_line(cli, tmp_path, attack):
    cli(
        *own_photos(tmp_path, 1),
        "--config",
        CONFIGS / "cifar10.yaml",
        *own_photos(tmp_path, 1)[1:],
        "--model.attack",
        attack,
    )
    (row,) = rows(tmp_path / "run")
    assert (row["status"], row["center_distance"]) == ("success", "")
    page = (tmp_path / "run" / "report.html").read_text()
    assert (page.count('alt="After: '), page.count('alt="Centre, at')) == (1, 0)


def test_resuming_is_refused_after_a_change(cli, tmp_path):
    weights = tmp_path / "w.safetensors"
    save_network(Network(cl.Architecture("resnet8", size=8)), weights, {})
    command, original = own_photos(tmp_path, 2, weights), weights.read_bytes()
    cli(*command)
    results = (tmp_path / "run" / "results.csv").read_text()
    assert "model.budget was 200" in cli(*command, "--model.budget", 300, status=2)
    save_network(Network(cl.Architecture("resnet8", size=8)), weights, {})
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "the model changed" in cli(*command, status=2)
    weights.write_bytes(original)
    cli(*command, "--model.batch_size", 3)
    (tmp_path / "photos" / "0.png").write_bytes(png(random_pixels(9, 8, 8)))
    assert "the data changed" in cli(*command, status=2)
    assert (tmp_path / "run" / "results.csv").read_text() == results


def test_resuming_notices_that_a_bare_callable_changed(cli, tmp_path, monkeypatch):
    def scorer(offset):
        return lambda images: torch.stack([images.mean((1, 2, 3)), images[:, 0, 0, 0] - offset], 1)

    command = own_photos(tmp_path, 1, "support:scores")
    monkeypatch.setattr("support.scores", scorer(0.2), raising=False)
    cli(*command)
    monkeypatch.setattr("support.scores", scorer(0.3))
    assert "answers changed" in cli(*command, status=2)


def test_a_folder_that_is_in_use_or_not_ours_is_left_alone(cli, tmp_path):
    command = own_photos(tmp_path)
    with filelock.FileLock(tmp_path / "run" / ".lock"):
        assert "another run" in cli(*command, status=2)
    (tmp_path / "run" / "results.csv").write_text("mine")
    assert "not a run's" in cli(*command, status=2)
    assert (tmp_path / "run" / "results.csv").read_text() == "mine"


def test_names_stay_text_and_a_broken_file_is_one_error(cli, tmp_path):
    command = own_photos(tmp_path, 0)
    make_photos(tmp_path / "photos", ["<script>.png", "=1+1.png", "a..png"])
    (tmp_path / "photos" / "0.png").write_bytes(b"not an image")
    assert "1 of the inputs ended in an error" in cli(*command, status=3)
    statuses = {row["id"]: row["status"] for row in rows(tmp_path / "run")}
    assert statuses == {"0.png": "error", "<script>.png": "success", "'=1+1.png": "success", "a..png": "success"}
    assert "<script>" not in (tmp_path / "run" / "report.html").read_text()
    assert len(list((tmp_path / "run" / "certificates").iterdir())) == 3


def test_a_targeted_run_takes_its_examples_from_the_data(cli, real_data, tmp_path):
    flags = ["--model.goal", "next", "--data.ids", "[1,2]", "--model.budget", 300, "--run_dir", tmp_path]
    cli("attack", "--config", CONFIGS / "cifar10.yaml", *flags)
    assert [(row["label"], row["adversarial_label"]) for row in rows(tmp_path)] == [("8", "9")] * 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--model.target", "absent.ckpt"], "absent.ckpt is not a file"),
        (["--data.root", "absent"], "absent does not exist"),
        (["--model.bugdet", 3], "bugdet"),
        (["--model.budget", "many"], "budget"),
        (["--model.budget", 2], "a budget of 2 cannot prove"),
        (["--model.attack.p", 1.5], "p must lie"),
        (["--model.attack.sigma", 1], "sigma"),
        (["--model.attack.noise.sigma", "wide"], "model.attack.noise.sigma: Expected"),
        (["--trainer.devices", 0], "devices"),
        (["--model.target", "cifar10-resnet20", "--data.size", 8], "the model takes 32"),
        (["--model.target", "torch:relu"], "must return scores"),
        (["--model.goal", "next"], "needs labelled inputs"),
        (["--trainer.precision", "bf16-mixed"], "float32"),
    ],
)
def test_a_mistake_gives_one_line_and_the_folder_stays_usable(cli, tmp_path, flags, cause):
    command = own_photos(tmp_path, 1)
    (line,) = cli(*command, *flags, status=2).splitlines()
    assert cause in line
    assert len(line) < 400
    assert not list(tmp_path.glob("run/records/*"))
    cli(*command)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_does_not_import_torch(command):
    check = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))"
    check += "; import cert_lightning.__main__ as cli; cli.main()"
    printed = subprocess.check_output([sys.executable, "-c", check, *command.split(), "--help"], text=True)
    assert printed.startswith(f"usage: cert-lightning {command}")
    assert printed.endswith("False\n")


@pytest.mark.parametrize("command", BRIEF)
def test_the_short_help_names_only_real_flags(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help-all"])
    full = capsys.readouterr().out
    for flag in (text.split()[0] for text in BRIEF[command] if text.startswith("--")):
        is_a_learners = command == "fit" and flag.removeprefix("--model.") in signature(Learner).parameters
        assert flag in full or is_a_learners or flag.startswith(("--data.", "--model.attack."))  # of a subclass
