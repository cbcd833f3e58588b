"""Loggers. W&B's real client runs offline, and what it wrote is read back."""

import csv
import json
import socket
import struct

import numpy as np
import pytest
import wandb
from PIL import Image
from support import own_photos
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import cert_lightning as cl
from cert_lightning.loggers import dashboard
from cert_lightning.metrics.summary import summarise

WANDB = ["--config", "configs/wandb.yaml"]
BLOCK, HEADER = 32768, 7


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    yield
    wandb.teardown()


def read_log(path):
    """The messages of a .wandb file, by their kind."""
    content, position, pending, found = path.read_bytes(), HEADER, b"", {}
    while position + HEADER <= len(content):
        if (left := -position % BLOCK) and left < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + HEADER : (position := position + HEADER + length)]
        if kind in (1, 4):
            record, pending = Record.FromString(pending), b""
            found.setdefault(field := record.WhichOneof("record_type"), []).append(getattr(record, field))
    return found


def logs(folder):
    return [read_log(path) for path in sorted(folder.glob("wandb/offline-run-*/*.wandb"))]


def history(log):
    return [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in row.item} for row in log["history"]
    ]


def test_an_attack_logs_its_config_metrics_table_curves_and_certificates(cli, tmp_path):
    run = tmp_path / "run"
    cli(*own_photos(tmp_path), *WANDB, "--upload_inputs", "true")
    (log,), records = logs(run), list(cl.read_records(run))
    config = {item.key: item.value_json for update in log["config"] for item in update.update}
    assert config["model.budget"] == "200"
    steps = history(log)
    assert [step["live/inputs"] for step in steps if "live/inputs" in step] == [1, 2, 3]
    assert [step["result/queries"] for step in steps if "result/queries" in step] == [summarise(records)["queries"]]
    assert any("certified_rate_by_distance_table" in step for step in steps)
    (table,) = (json.loads(path.read_text()) for path in run.glob("wandb/offline-*/files/media/table/inputs*"))
    assert [row[2] for row in table["data"]] == [record.id for record in records]
    files = {artifact.type: [entry.path for entry in artifact.manifest.contents] for artifact in log["artifact"]}
    assert {f"certificates/{record.id}.safetensors" for record in records} <= set(files["certificates"])
    entries = (entry for artifact in log["artifact"] for entry in artifact.manifest.contents)
    pictures = [np.array(Image.open(entry.local_path)) for entry in entries if entry.path.endswith(".png")]
    assert any(np.array_equal(picture, (records[0].clean * 255).round().permute(1, 2, 0)) for picture in pictures)


def test_by_default_it_gets_the_verdict_and_curves_and_no_input_also_on_another_slurm_task(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("pytorch_lightning.utilities.rank_zero_only.rank", 3)
    cli(*own_photos(tmp_path), *WANDB, "--model.attack=Auto", "--model.attack.epsilon=0.2", "--require=0.5", status=1)
    (log,) = logs(tmp_path / "run")
    summary = {item.key: item.value_json for update in log["summary"] for item in update.update}
    assert summary["verdict/result"] == '"fail"'
    assert any({"accuracy_by_queries_table", "accuracy_by_radius_table"} <= step.keys() for step in history(log))
    entries = [entry for artifact in log["artifact"] for entry in artifact.manifest.contents]
    assert {entry.path.rpartition(".")[2] for entry in entries} == {"csv", "json"}
    assert all(entry.local_path.startswith(str(tmp_path / "run")) for entry in entries)
    assert not list(tmp_path.glob("run/wandb/**/*.png"))


def test_a_resumed_run_continues_its_own_and_a_sweeps_runs_are_grouped(cli, tiny_data, tmp_path):
    grid = "base: configs/attack/librispeech-small.yaml\ngrid: {p: {low: null, high: {model.attack.p: 0.5}}}"
    (tmp_path / "mine.yaml").write_text(grid)
    flags = ["--data.root", tiny_data, "--data.limit", 1, "--model.budget", 60, "--run_dir", tmp_path / "out"]
    for _ in range(2):
        cli("sweep", "--config", tmp_path / "mine.yaml", *WANDB, *flags, "--upload_inputs=true")
    low, high = ([log["run"][0] for log in logs(tmp_path / "out" / "cells" / name)] for name in ("low", "high"))
    assert {(run.run_group, run.project) for run in low + high} == {("mine", "cert-lightning")}
    assert low[0].run_id == low[1].run_id != high[0].run_id == high[1].run_id
    first, second = ([row["_step"] for row in history(log)] for log in logs(tmp_path / "out" / "cells" / "low"))
    assert max(first) < min(second)
    artifacts = logs(tmp_path / "out" / "cells" / "low")[0]["artifact"]
    assert any(entry.path.endswith(".wav") for artifact in artifacts for entry in artifact.manifest.contents)


def test_a_fit_logs_its_metrics_and_checkpoints(cli, tiny_data, tmp_path):
    flags = ["--data.root", tiny_data, "--trainer.max_epochs", 1, "--run_dir", tmp_path / "run"]
    cli("fit", "--config", "configs/fit/cifar10-noise-detector.yaml", *WANDB, *flags)
    (log,) = logs(tmp_path / "run")
    assert any("val/accuracy" in step for step in history(log))
    (artifact,) = log["artifact"]
    assert {entry.path for entry in artifact.manifest.contents} == {"best.ckpt", "last.ckpt", "model.safetensors"}


def test_a_client_that_cannot_start_gives_one_line_before_any_query(cli, tmp_path, monkeypatch):
    def refuse(**_):
        raise wandb.errors.UsageError("No API key configured")

    monkeypatch.setattr(wandb, "init", refuse)
    assert "cannot start W&B" in cli(*own_photos(tmp_path, target="support:brightness_scores"), *WANDB, status=2)
    assert not (tmp_path / "run" / "probe.safetensors").exists()


def test_the_csv_and_tensorboard_loggers_get_the_metrics(cli, tmp_path):
    kinds = ("CSVLogger", "TensorBoardLogger")
    loggers = [{"class_path": kind, "init_args": {"save_dir": str(tmp_path / kind)}} for kind in kinds]
    cli(*own_photos(tmp_path), "--trainer.logger", json.dumps(loggers))
    logged = list(csv.DictReader(next(tmp_path.glob("CSVLogger/**/metrics.csv")).read_text().splitlines()))
    assert [row["live/inputs"] for row in logged] == ["1", "2", "3", ""]
    assert logged[-1]["result/success_rate"] == "1.0"
    events = EventAccumulator(str(next(tmp_path.glob("TensorBoardLogger/*/*")))).Reload()
    assert [event.value for event in events.Scalars("result/success_rate")] == [1]


def test_without_the_overlay_no_connection_is_opened(cli, tiny_data, tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: attempts.append(host))
    cli(*own_photos(tmp_path, target="cifar10-resnet20"))
    flags = ["--data.root", tiny_data, "--trainer.max_epochs", 1, "--run_dir", tmp_path / "fit"]
    cli("fit", "--config", "configs/fit/cifar10-noise-detector.yaml", *flags)
    assert not attempts
    assert not list(tmp_path.glob("*/wandb"))


def test_the_dashboard_shows_metrics_that_runs_log_and_the_command_saves_it(cli, monkeypatch):
    saved = []
    monkeypatch.setattr(dashboard.workspaces.Workspace, "save", lambda self: saved.append(self) or self)
    monkeypatch.setattr(dashboard.workspaces.Workspace, "url", "a link")
    monkeypatch.setattr(dashboard._api, "get_view_dict", lambda *_: {"id": "earlier"} if saved else int("not found"))
    for _ in range(2):
        assert "a link" in cli("dashboard", "team", "--project", "audits")
    first, second = (view._to_model() for view in saved)
    assert (first.name, first.id or None, second.id) == (second.name, None, "earlier")
    assert (saved[0].entity, saved[0].project) == ("team", "audits")
    assert "result/certified_rate" in saved[0]._to_model().model_dump_json()
    assert {*dashboard.RESULTS, *dashboard.DETECTION} <= summarise([]).keys()
