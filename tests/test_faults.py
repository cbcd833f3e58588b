"""When the disk, a file, the network or the model lets a run down."""

import errno
import json
import os
import shutil

import pytest
import torch
import torchvision
from support import ROOT, Halfspace, grey, make_photos, own_photos, rows, start
from torch import nn

import cert_lightning as cl
from cert_lightning.folders.records import RecordStore
from cert_lightning.models.acceleration import accelerated


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_full_disk_loses_nothing_finished(cli, tmp_path, monkeypatch):
    command, writes = own_photos(tmp_path, 4), iter(range(5))

    def fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in cli(*command, status=2)
    (record,) = cl.read_records(tmp_path / "run")
    assert record.certificate
    assert not list(tmp_path.glob("run/**/*.partial"))
    cli(*command)
    assert [row["status"] for row in rows(tmp_path / "run")] == ["success"] * 4


@pytest.mark.parametrize("kind", ["records", "certificates"])
def test_a_truncated_file_is_named_and_its_remedy_works(cli, tmp_path, kind):
    command, run = own_photos(tmp_path), tmp_path / "run"
    cli(*command)
    whole = (run / kind / "1.png.safetensors").read_bytes()
    truncate(run / kind / "1.png.safetensors")
    for failing in (command, ["report", run]):
        message = cli(*failing, status=2)
        assert f"{kind}/1.png.safetensors" in message
        assert "delete its record" in message
    (run / "records" / "1.png.safetensors").unlink()
    cli(*command)
    assert len(rows(run)) == 3
    assert kind == "records" or (run / kind / "1.png.safetensors").read_bytes() == whole


def test_a_truncated_checkpoint_is_named_and_the_others_are_kept(cli, tiny_data, tmp_path):
    command = [
        "fit",
        "--config",
        "configs/fit/cifar10-noise-detector.yaml",
        "--data.root",
        tiny_data,
        "--run_dir",
        tmp_path,
    ]
    cli(*command, "--trainer.max_epochs", 1)
    best = (tmp_path / "best.ckpt").read_bytes()
    truncate(tmp_path / "last.ckpt")
    (tmp_path / "model.safetensors").unlink()
    assert "last.ckpt is not a weights file" in cli(*command, "--trainer.max_epochs", 1, status=2)
    assert (tmp_path / "best.ckpt").read_bytes() == best


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "speechbrain/spkrec-ecapa-voxceleb"])
def test_with_no_network_a_hub_name_gives_one_line(tmp_path, capfd, name):
    assert start(*own_photos(tmp_path, target=name), HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)).wait(200) == 2
    assert capfd.readouterr().err.splitlines()[-1].startswith(f"error: cannot get {name}")


@pytest.mark.parametrize("fault", ["raises", "shape"])
def test_a_model_that_fails_near_one_input_gives_it_no_certificate(fault):
    plane = Halfspace()

    def model(images):
        scores, spoilt = (
            plane(images),
            (images[:, 0].mean((1, 2)) - images[:, 1].mean((1, 2)) > 0.3) & (images[:, 1] != 0.5).flatten(1).any(1),
        )
        if not spoilt.any():
            return scores
        return scores[:, :, None] if fault == "shape" else 1 / 0

    images, labels = grey(3)
    images[1, 0] = 1.0
    plane.normal[0] = 0
    good, bad, also_good = cl.evaluate(model, images, labels, budget=100)
    assert (good.status, also_good.status) == ("success", "success")
    assert (bad.status, bad.certificate) == ("error", None)


def test_a_run_of_format_1_resumes(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests" / "stored" / "run-1", "run")
    (record,) = cl.read_records("run")
    make_photos(tmp_path / "photos", ["0.png"]).joinpath("0.png").write_bytes(cl.Images().encode(record.clean))
    cli(
        "attack",
        "--model.target=support:brightness",
        "--model.budget=200",
        "--data=ImageFolder",
        "--data.root=photos",
        "--run_dir=run",
    )
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["queries"] == record.queries


def test_a_library_model_runs_as_a_folded_copy_and_is_left_as_it_was():
    model = torchvision.models.resnet18(num_classes=3)
    before = {key: (value.clone(), value.stride()) for key, value in model.state_dict().items()}
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in accelerated(model).modules())
    cl.evaluate(model, grey(1)[0], budget=20)
    assert model.training
    for key, value in model.state_dict().items():
        assert torch.equal(value, before[key][0])
        assert value.stride() == before[key][1]


def test_a_module_with_a_hook_sees_every_row_itself():
    model, seen = cl.load("cifar10-resnet20"), []
    model.body.bn1.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    (record,) = cl.evaluate(model, torch.rand(1, 3, 32, 32), budget=20)
    assert sum(seen) == record.queries + record.overhead


def test_a_faster_copy_that_disagrees_is_not_used(monkeypatch):
    monkeypatch.setattr("cert_lightning.targets.local.accelerated", lambda model: Halfspace(gap=0.1))
    model = Halfspace()
    (record,) = cl.evaluate(model, *grey(1), budget=50)
    assert model.rows == record.queries + record.overhead - 1


def test_a_record_that_went_missing_is_noticed(cli, tmp_path, monkeypatch):
    write = RecordStore.write
    monkeypatch.setattr(RecordStore, "write", lambda store, record: record.id == "1.png" or write(store, record))
    assert "1 inputs have no record" in cli(*own_photos(tmp_path), status=2)
