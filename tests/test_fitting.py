"""A fit is never lost, overwritten or passed off as another."""

import os
import shutil
import signal
from unittest import mock

import pytest
import torch
from own import make_colours, tinted
from support import ROOT, own_photos, start

import cert_lightning as cl
from cert_lightning import training
from cert_lightning.query.engine import Engine

FINETUNE = ["--config=configs/fit/finetune.yaml", "--trainer.enable_progress_bar=false", "--data.workers=0"]
NOISY = ["--config=configs/fit/overlays/noise.yaml", "--trainer.callbacks=[own.Saboteur]"]


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Three epochs of five steps, with random crops, flips, noise and dropout."""
    monkeypatch.chdir(tmp_path)
    make_colours(tmp_path / "photos", height=12)
    flags = ["--model.weights=own:Net", "--data.root=photos", "--data.size=8", "--data.batch_size=4"]
    return ["fit", *FINETUNE, *NOISY, *flags, "--trainer.max_epochs=3", "--trainer.accelerator=cpu"]


def checkpoint(path):
    return torch.load(path, weights_only=True)


def assert_same_result(first, second):
    for name in ("last.ckpt", "best.ckpt"):
        one, other = (checkpoint(f"{folder}/{name}") for folder in (first, second))
        assert one["global_step"] == other["global_step"]
        torch.testing.assert_close(one["state_dict"], other["state_dict"], rtol=0, atol=0)


@pytest.mark.parametrize(
    "recipe",
    [
        [],
        ["--trainer.max_epochs=-1", "--trainer.max_steps=13"],
        ["--trainer.accumulate_grad_batches=2", "--trainer.val_check_interval=2", "--trainer.max_epochs=5"],
    ],
)
def test_a_fit_that_is_stopped_and_moved_ends_as_an_unbroken_one(cli, fit, monkeypatch, recipe):
    cli(*fit, *recipe, "--run_dir=whole")
    for number, stop in enumerate(["2:SIGTERM", "5:SIGINT", "8:crash", "8:SIGTERM"]):
        monkeypatch.setenv("STOP", f"0:{stop}")
        command = [*fit, *recipe, f"--run_dir=run{number}", f"--data.workers={int(number == 1)}"]
        if "crash" in stop:
            with pytest.raises(ZeroDivisionError):
                cli(*command)
        else:
            assert "the same command resumes" in cli(*command, status=3)
            assert checkpoint(f"run{number}/last.ckpt")["global_step"] - int(stop[0]) in (0, 1)
        shutil.move(f"run{number}", f"run{number + 1}")
    monkeypatch.delenv("STOP")
    cli(*fit, *recipe, "--run_dir=run4", f"--data.root={shutil.move('photos', 'moved')}")
    assert_same_result("whole", "run4")


@mock.patch.dict(os.environ)
def test_two_processes_stop_together_and_resume(cli, fit):
    two = [*fit, "--config=configs/fit/overlays/trades.yaml", "--trainer.devices=2"]
    assert start(*two, "--run_dir=first", STOP="1:4:SIGTERM").wait(300) == 3
    assert checkpoint("first/last.ckpt")["global_step"] == 4
    for folder in ("whole", shutil.move("first", "moved")):
        cli(*two, "--trainer.strategy=ddp_fork", f"--run_dir={folder}")
    assert checkpoint("whole/last.ckpt")["global_step"] == 9  # five batches an epoch, shared by two
    assert_same_result("whole", "moved")


@mock.patch.dict(os.environ)
def test_two_processes_train_both_phases_of_the_similarity_encoder(cli, fit):
    flags = ["--config=configs/fit/cifar10-similarity-encoder.yaml", "--data=ImageFolder", "--data.root=photos"]
    flags += ["--data.size=16", "--data.batch_size=6", "--trainer.precision=32-true", "--trainer.max_epochs=3"]
    cli(
        "fit",
        *flags,
        "--trainer.devices=2",
        "--trainer.accelerator=cpu",
        "--trainer.strategy=ddp_fork",
        "--run_dir=run",
    )
    assert checkpoint("run/last.ckpt")["global_step"] == 6


def test_each_process_draws_its_own_noise_and_batches(cli, fit, monkeypatch):
    seen = []
    loss = training.Classifier.loss
    monkeypatch.setattr(
        training.Classifier, "loss", lambda self, *batch: seen.append((batch[0], torch.rand(1))) or loss(self, *batch)
    )
    monkeypatch.setattr("pytorch_lightning.Trainer.world_size", 2)
    monkeypatch.setattr("pytorch_lightning.loops.training_epoch_loop._TrainingEpochLoop._broadcast_sigterm_tensor", id)
    for rank in (0, 1):
        monkeypatch.setattr("pytorch_lightning.Trainer.global_rank", rank)
        cli(*fit, "--trainer.max_steps=2", "--data.augmentation=[]", f"--run_dir=rank{rank}")
    assert len({float(draw) for _, draw in seen}) == 4
    assert len(torch.cat([images for images, _ in seen]).unique(dim=0)) == 16


@pytest.mark.parametrize("lost", [None, "last.ckpt"])
def test_the_best_epoch_is_never_replaced_by_a_worse_one(cli, fit, tmp_path, monkeypatch, lost):
    scores = [0.2, 0.9, 0.5]
    monkeypatch.setattr(
        training.Classifier, "measure", lambda self, *_: {"noisy_accuracy": torch.tensor([scores[self.current_epoch]])}
    )
    monkeypatch.setenv("STOP", "0:10:SIGTERM")
    cli(*fit, "--run_dir=first", status=3)
    best, moved = checkpoint("first/best.ckpt"), (tmp_path / "first").rename("moved")
    if lost:
        (moved / lost).unlink()
        scores[1] = 0.1
    monkeypatch.delenv("STOP")
    cli(*fit, "--run_dir=moved")
    assert checkpoint("moved/best.ckpt")["epoch"] == 1
    assert cl.load("moved/model.safetensors", "own:Net").body.head.weight.equal(
        best["state_dict"]["network.body.head.weight"]
    )


def test_the_last_epoch_is_validated_whatever_the_interval(cli, fit):
    cli(*fit, "--trainer.check_val_every_n_epoch=5", "--run_dir=run")
    assert checkpoint("run/best.ckpt")["global_step"] == 15


def test_a_finished_fit_is_neither_overwritten_nor_taken_for_another(cli, fit, tmp_path):
    fit, run = [*fit, "--trainer.max_epochs=1", "--run_dir=run"], tmp_path / "run"
    cli(*fit)
    (run / "last.ckpt").unlink()
    files = {path: path.stat().st_mtime_ns for path in run.glob("[!.]*")}
    assert "finished" in cli(*fit, "--trainer.callbacks+=LearningRateMonitor")
    for flag, cause in {
        "--trainer.max_epochs=2": "trainer.max_epochs was 1",
        "--trainer.limit_train_batches=2": "trainer.limit_train_batches was None",
        "--model.optimization.rate=0.5": "model.optimization.rate was 0.001",
    }.items():
        assert cause in cli(*fit, flag, status=2)
    for path in (tmp_path / "photos" / "red").iterdir():
        tinted("red", 1000 + int(path.stem)).save(path)
    assert "the data changed" in cli(*fit, status=2)
    assert files == {path: path.stat().st_mtime_ns for path in run.glob("[!.]*")}


def test_a_trial_does_not_stand_in_for_the_real_fit(cli, fit, tmp_path):
    cli(*fit, "--trainer.fast_dev_run=true")
    cli(*fit, "--trainer.limit_train_batches=2")
    cli(*fit)
    assert sorted(checkpoint(path)["global_step"] for path in tmp_path.glob("runs/*/last.ckpt")) == [6, 15]


def test_a_fit_of_an_earlier_release_is_finished_or_resumes(cli, tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests/stored/0.2.0/fit", "fit")
    (tmp_path / "data").symlink_to(tiny_data)
    before, command = cl.load("fit/model.safetensors").state_dict(), ["fit", "--config=fit/config.yaml"]
    assert "finished" in cli(*command)
    assert "trainer.max_epochs was 1" in cli(*command, "--trainer.max_epochs=2", status=2)
    (tmp_path / "fit/model.safetensors").unlink()
    cli(*command)
    torch.testing.assert_close(cl.load("fit/model.safetensors").state_dict(), before)


def test_slurm_requeues_a_fit_at_its_checkpoint_and_an_attack_with_none(cli, fit, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda handler=signal.getsignal(signal.SIGUSR1): signal.signal(signal.SIGUSR1, handler))  # noqa: B008
    for name, value in {"NTASKS": 1, "JOB_NAME": "fit", "JOB_ID": 7, "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    calls, run = [], Engine.run
    monkeypatch.setattr("cert_lightning.training.signals.subprocess.run", lambda command, **_: calls.append(command))
    monkeypatch.setenv("STOP", "0:7:SIGUSR1")
    cli(*fit, "--run_dir=fit", status=3)
    assert checkpoint("fit/last.ckpt")["global_step"] == 7
    monkeypatch.setattr(Engine, "run", lambda *given: signal.raise_signal(signal.SIGUSR1) or run(*given))
    cli(*own_photos(tmp_path / "attack", 1))
    assert [call for call in calls if "scontrol" in call] == [["scontrol", "requeue", "7"]] * 2
    assert not list(tmp_path.rglob("hpc*"))
