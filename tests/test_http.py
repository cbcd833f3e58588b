"""Models behind an endpoint, on servers that the tests start on loopback."""

import base64
import io
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import soundfile
import torch
from servers import NAMES
from service import Service, decoded
from support import ROOT, SHAPE, make_photos, own_photos, rows, start

import cert_lightning as cl
from cert_lightning.core.errors import IncompleteError
from cert_lightning.targets import HTTP, DeadTargetError, Tag

WEIGHTS = 0.3 * torch.randn(192, 10, generator=torch.Generator().manual_seed(0))
IMAGES = (torch.rand(3, *SHAPE, generator=torch.Generator().manual_seed(1)) * 255).round() / 255
OPTIONS = {"budget": 60, "referee_samples": 0, "rounded": True}


def linear(batch):
    return torch.cat([(row.flatten(1) - 0.5) @ WEIGHTS for row in batch.split(1)])


def scores(body):
    return linear(decoded(body))[0].tolist()


def best(body, count=10):
    values, indices = linear(decoded(body))[0].softmax(0).topk(count)
    return [(NAMES[index], value) for value, index in zip(values.tolist(), indices, strict=True)]


def outcomes(model, **options):
    records = cl.evaluate(model, IMAGES[:2], **OPTIONS | options)
    return [(record.status, record.prediction, record.queries, record.distance) for record in records]


def yaml_target(url, **settings):
    return json.dumps({"class_path": "HTTP", "init_args": {"url": url, **settings}})


REPLIES = {
    "scores": (scores, {}),
    "a number": (lambda body: NAMES.index(best(body)[0][0]), {}),
    "a name": (lambda body: {"label": best(body)[0][0], "score": 0.9, "id": 7}, {}),
    "a mapping": (lambda body: dict(best(body)), {}),
    "a top k": (lambda body: [{"label": name, "score": score} for name, score in best(body, 3)], {}),
    "at a path": (lambda body: {"ms": 3, "results": [{"top": dict(best(body, 2))}]}, {"path": "results.0.top"}),
    "base64": (lambda body: scores(base64.b64decode(json.loads(body)["image"])), {"send": "base64", "field": "image"}),
    "own functions": (
        lambda body: f"class={int(linear(torch.tensor(json.loads(body))[None]).argmax())}".encode(),
        {"encode": lambda image: {"json": image.tolist()}, "decode": lambda reply: int(reply[6:])},
    ),
}


@pytest.mark.parametrize(("answer", "settings"), REPLIES.values(), ids=REPLIES)
def test_every_kind_of_reply_gives_the_local_models_results(answer, settings):
    with Service(answer) as service:
        assert outcomes(HTTP(service.url, NAMES, **settings)) == outcomes(linear)


def test_a_score_attack_works_from_a_top_k_and_stays_on_the_grid():
    square = {"attack": cl.attacks.Square(0.1), "budget": 100}
    with Service(REPLIES["a top k"][0]) as service:
        assert outcomes(HTTP(service.url, NAMES), **square, rounded=False) == outcomes(linear, **square)


def test_it_sends_jpeg_and_wav_files_and_reads_a_single_sigmoid():
    def loudness(body):
        return {"probability": min(1, 5 * float(soundfile.read(io.BytesIO(body))[0].std()))}

    with Service(scores) as service:
        assert outcomes(HTTP(service.url, file="jpeg")) == outcomes(linear, defenses=[cl.defenses.JPEG(95)])
        assert service.requests[0][1]["Content-Type"] == "image/jpeg"
    with Service(loudness) as service:
        (record,) = cl.evaluate(Tag(HTTP(service.url)), 0.09 * torch.randn(1, 400), [0], budget=100)
    assert (record.status, record.certificate.target["threshold"]) == ("success", 0.5)
    assert record.adversarial.std() > 0.1


def test_faults_lose_no_input_every_request_is_counted_and_overhead_is_a_fifth():
    with Service(scores, lambda number: (503, {}, "busy") if number % 20 == 0 else None) as service:
        records = cl.evaluate(HTTP(service.url, concurrency=16), IMAGES, budget=200)
    local = cl.evaluate(linear, IMAGES, budget=200)
    assert [record.certificate.evidence for record in records] == [record.certificate.evidence for record in local]
    assert sum(record.retries for record in records) == len(service.requests) // 20
    assert sum(record.queries + record.overhead + record.retries for record in records) == len(service.requests)
    assert max(record.overhead for record in records) == 40


def test_a_random_service_stays_within_its_share_of_overhead_and_its_printed_worst_case(capsys):
    with Service(lambda body: (torch.tensor(scores(body)) + 0.3 * torch.randn(10)).tolist()) as service:
        records = cl.evaluate(HTTP(service.url), IMAGES[:2], attack=cl.attacks.HopSkipJump(), budget=150)
    assert records[1].overhead <= 30
    assert "at most 490 queries" in capsys.readouterr().out
    assert len(service.requests) <= 490


def test_it_keeps_to_its_rate_and_waits_as_long_as_it_is_told():
    with Service(scores, lambda number: (429, {"Retry-After": 1}, "") if number == 3 else None) as service:
        cl.evaluate(HTTP(service.url, rate=50, concurrency=1), IMAGES[:1], attack=cl.attacks.RayS(), budget=20)
    starts = [moment for moment, _ in service.requests]
    assert starts[3] - starts[2] >= 1
    assert starts[-1] - starts[3] >= 0.9 * (len(starts) - 4) / 50


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, {}, b"<html>"), "not JSON"),
        ((200, {}, b" " * (2**25 + 1)), "is past"),
        ((200, {}, {"a": 1, "b": "x"}), "name the path"),
        ((200, {}, "zebra"), "'zebra', which is not among"),
        ((200, {}, [[1, 2], [3, 4]]), "cannot read the reply"),
        ((404, {}, "no such model"), "answered 404"),
        ((307, {"Location": "/elsewhere"}, ""), "no redirect is followed"),
        ((401, {}, ""), "credential"),
        ((429, {"Retry-After": 86400}, ""), "pause of 86,400 s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_gets_a_clear_error_after_one_request(reply, message):
    with Service(scores, lambda _: reply) as service, pytest.raises(cl.UsageError, match=message):
        cl.evaluate(HTTP(service.url, NAMES), IMAGES[:1])
    assert len(service.requests) == 1


def test_a_slow_reply_times_out_and_a_403_in_mid_run_stops_it_at_once():
    with Service(scores, latency=0.1) as service, pytest.raises(DeadTargetError, match="Timeout"):
        cl.evaluate(HTTP(service.url, timeout=0.02), IMAGES)
    refusing = Service(scores, lambda number: (403, {}, "") if number > 120 else None)
    with refusing as service, pytest.raises(DeadTargetError, match="403"):
        cl.evaluate(HTTP(service.url, concurrency=4), IMAGES, budget=500)
    assert len(service.requests) <= 128


def test_a_credential_reaches_the_service_and_nothing_else(cli, tmp_path, monkeypatch):
    token = "s3cret-value-1234"
    monkeypatch.setenv("MY_TOKEN", token)
    with Service(scores) as service:
        command = own_photos(tmp_path, 1, yaml_target(service.url, token_env="MY_TOKEN"))
        printed = cli(*command)
        certificate = tmp_path / "run" / "certificates" / "0.png.safetensors"
        printed += cli("verify", certificate, "--config", tmp_path / "run" / "config.yaml", "-n", 300)
        service.fault = lambda _: (400, {}, f"bad input for {token}")
        printed += cli(*command, status=2)
    assert {headers["Authorization"] for _, headers in service.requests} == {f"Bearer {token}"}
    assert "bad input for ***" in printed
    assert token not in printed
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "http://me:s3cret@127.0.0.1/"},
        {"url": "http://127.0.0.1/?api_key=s3cret"},
        {"url": "http://127.0.0.1/", "headers": {"X-Api-Key": "s3cret"}},
        {"url": "http://127.0.0.1/", "token_env": "s3cret"},
    ],
)
def test_a_credential_among_the_settings_is_refused_before_anything_is_written(cli, tmp_path, settings):
    assert "s3cret" not in cli(*own_photos(tmp_path, 1, yaml_target(**settings)), status=2)
    assert not (tmp_path / "run").exists()


def test_max_queries_holds_across_resumes_and_processes(cli, tmp_path):
    with Service(scores) as service:
        command = own_photos(tmp_path, 4, yaml_target(service.url))
        assert start(*command, "--model.max_queries", 600, "--processes_per_device", 2).wait(200) == 3
        assert 500 < len(service.requests) <= 600
        assert "max_queries of 600" in cli(*command, "--model.max_queries", 600, status=3)
        assert len(service.requests) <= 600
        cli(*command, "--model.max_queries", 2000)
    assert json.loads((tmp_path / "run" / "queries.json").read_text())["queries"] >= len(service.requests)
    assert [row["status"] for row in rows(tmp_path / "run")] == ["success"] * 4


def test_the_cap_cuts_off_one_input_and_python_keeps_the_others():
    seen = []
    with pytest.raises(IncompleteError, match="max_queries") as stop:
        cl.evaluate(
            lambda batch: seen.extend(batch) or linear(batch), IMAGES, budget=100, max_queries=500, batch_size=64
        )
    assert len(stop.value.records) == 2
    assert len(seen) <= 500


def test_a_sweep_runs_against_a_service_and_listing_it_sends_nothing(cli, tmp_path):
    photos = make_photos(tmp_path / "photos", ["0.png"])
    with Service(scores) as service:
        base = {"model.target": json.loads(yaml_target(service.url)), "model.budget": 60, "data": "ImageFolder"}
        grid = {"attack": {"certifiable": None, "RayS": {"model.attack": "RayS"}}}
        (tmp_path / "s.yaml").write_text(json.dumps({"base": [base, {"data.root": str(photos)}], "grid": grid}))
        command = ["sweep", "--config", tmp_path / "s.yaml", "--run_dir", tmp_path / "sweep"]
        assert "1 inputs left" in cli(*command, "--list")
        assert not service.requests
        assert "RayS" in cli(*command)


@contextmanager
def real_server(kind, port, folder):
    command = [sys.executable, ROOT / "tests" / "servers.py", kind, str(port)]
    server = subprocess.Popen(command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, start_new_session=True)
    try:
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        assert server.poll() is None
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def local_results(tmp_path):
    records = cl.evaluate(
        cl.load("cifar10-resnet20"), sorted(tmp_path.glob("photos/*")), budget=1, attack=cl.attacks.RayS()
    )
    return [str(record.prediction) for record in records]


def test_litserve_takes_uploads(cli, tmp_path):
    port = free_port()
    command = own_photos(tmp_path, 2, yaml_target(f"http://127.0.0.1:{port}/predict", classes=NAMES, send="multipart"))
    with real_server("litserve", port, tmp_path):
        cli(*command, "--data.size", 32, "--model.budget", 60)
    assert [row["prediction"] for row in rows(tmp_path / "run")] == local_results(tmp_path)
    for record in cl.read_records(tmp_path / "run"):
        assert cl.verify(record.certificate, cl.load("cifar10-resnet20"), samples=200, seed=0).verdict != "refuted"


def test_kserve_takes_tensors_and_a_run_resumes_after_it_is_killed(cli, tmp_path):
    port, run = free_port(), tmp_path / "run"
    target = yaml_target(
        f"http://127.0.0.1:{port}/v2/models/cifar/infer", send="tensors", concurrency=1, largest_batch=4
    )
    command = [*own_photos(tmp_path, 4, target), "--data.size", 32, "--model.budget", 100]
    with real_server("kserve", port, tmp_path) as server, ThreadPoolExecutor() as background:
        background.submit(kill_after_a_record, server, run)
        assert "does not answer" in cli(*command, status=3)
    assert 0 < len(cl.read_records(run)) < 4
    with real_server("kserve", port, tmp_path):
        assert "the model gives the same answers" in cli(*command)
    assert [row["prediction"] for row in rows(run)] == local_results(tmp_path)
    assert {row["status"] for row in rows(run)} == {"success"}


def kill_after_a_record(server, run):
    deadline = time.monotonic() + 60
    while not any(run.glob("records/[!.]*")) and time.monotonic() < deadline:
        time.sleep(0.005)
    server.kill()
