"""Several processes, through Lightning's DDP."""

import contextlib
import os
import signal
import socket
import time

import psutil
import pytest
from support import own_photos, rows, start

TWO = ["--trainer.devices", 2, "--trainer.accelerator", "cpu"]


def each_once(run, count):
    return sorted((row["id"], row["status"]) for row in rows(run)) == sorted(
        (f"{i}.png", "success") for i in range(count)
    )


def test_fewer_inputs_than_processes(tmp_path):
    assert start(*own_photos(tmp_path, 1), *TWO).wait(200) == 0
    assert each_once(tmp_path / "run", 1)


def test_two_torchrun_nodes_share_an_odd_count_and_the_quick_one_waits(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    # Lightning's own collectives give up sooner than the slow node ends.
    impatient = "{class_path: DDPStrategy, init_args: {timeout: '0:00:08'}}"
    flags = ["--trainer.num_nodes", 2, "--trainer.accelerator", "cpu", "--trainer.strategy", impatient]
    command = own_photos(tmp_path, 5, "support:logged_brightness")
    nodes = [
        start(
            *command, *flags, launcher=[*torchrun, f"--node-rank={rank}"], ROW_LOG=str(tmp_path / "rows"), DELAY=delay
        )
        for rank, delay in enumerate(["0", "10"])
    ]
    assert [node.wait(200) for node in nodes] == [0, 0]
    assert each_once(tmp_path / "run", 5)
    counted = sum(int(row["queries"]) + int(row["overhead"]) for row in rows(tmp_path / "run"))
    assert counted == sum(map(int, (tmp_path / "rows").read_text().split()))


@pytest.mark.parametrize(("stop", "first", "second"), [(signal.SIGTERM, TWO, []), (signal.SIGKILL, [], TWO)])
def test_a_stopped_run_resumes_with_another_number_of_processes(cli, tmp_path, stop, first, second):
    command, records = [*own_photos(tmp_path, 101), "--model.budget", 60], tmp_path / "run" / "records"
    process = start(*command, *first, "--model.batch_size", 1)
    while len(list(records.glob("[!.]*"))) < 3 and process.poll() is None:
        time.sleep(0.01)
    others = psutil.Process(process.pid).children()
    os.kill(process.pid, stop)
    assert process.wait(60) == -stop
    deadline = time.monotonic() + 20
    with contextlib.suppress(psutil.NoSuchProcess):
        while any(other.status() != psutil.STATUS_ZOMBIE for other in others):
            assert time.monotonic() < deadline, "a process outlived the run"
            time.sleep(0.05)
    finished = {path: path.stat().st_mtime_ns for path in records.glob("[!.]*")}
    assert len(finished) < 50  # so no process went on to finish its share
    cli("report", tmp_path / "run")
    assert "Unfinished" in (tmp_path / "run" / "report.html").read_text()
    assert start(*command, *second).wait(200) == 0
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    cli(*command, "--run_dir", tmp_path / "whole")
    resumed, whole = ([row | {"overhead": ""} for row in rows(tmp_path / run)] for run in ("run", "whole"))
    assert resumed == whole
