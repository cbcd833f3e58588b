"""What the host does for each row, and how busy that keeps a device. Nothing here is a measurement of a GPU."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from common import print_row
from speed_stand_ins import BOOKING, FreeModel, greyish, microseconds_a_row
from timing import ROOT, run_command
from torch import Tensor

import cert_lightning as cl

BUDGET = 1000
UNREACHABLE = {"epsilon": 1e-3}  # so that a score attack spends its budget
# An attack, its settings, the images' side, their number, and whether an earlier checkout is timed too.
CASES = [
    ("Certifiable", {}, 32, 24, True),
    ("Certifiable", {}, 224, 4, True),
    ("Square", UNREACHABLE, 8, 100, True),
    ("Square", UNREACHABLE, 32, 100, False),
    *((name, UNREACHABLE, 8, 100, False) for name in ("SignHunter", "SimBA", "Parsimonious")),
    *((name, {}, 8, 100, False) for name in ("RayS", "Boundary", "SignFlip", "PointWise", "HopSkipJump")),
]
# The images' side, the device's seconds for a row, the inputs, the processes and the batch size.
SIMULATIONS = [(32, 25e-6, 48, 1, None), (32, 25e-6, 96, 2, None), (32, 25e-6, 96, 2, 16), (224, 500e-6, 16, 2, None)]


def host() -> None:
    """Microseconds a row. Each checkout runs in a process of its own, and they take turns."""
    print_row("Attack", "Side", "Inputs", "Ours", "Earlier checkout", "Peer", "Peer's")
    with ExitStack() as stack:
        ours, *earlier = (stack.enter_context(_timer(root)) for root in filter(None, (ROOT, os.getenv("EARLIER"))))
        for name, settings, side, inputs, compared in CASES:
            costs = []
            for timer in (ours, *earlier) if compared else (ours,):
                print(json.dumps([name, settings, side, inputs, BUDGET]), file=timer.stdin, flush=True)
                costs.append(f"{float(timer.stdout.readline()):.1f}")
            library, run = _peers().get(name, ("-", None))
            theirs = f"{microseconds_a_row(run, side, inputs, inputs * BUDGET):.1f}" if run else "-"
            print_row(name, side, inputs, *[*costs, "-"][:2], library, theirs)


def _timer(root: str | Path) -> subprocess.Popen:
    command, pipe = [sys.executable, ROOT / "benchmarks" / "speed_stand_ins.py"], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | {"PYTHONPATH": str(root)})


def _peers() -> dict[str, tuple[str, Callable[[FreeModel, Tensor], object]]]:
    import foolbox
    import torchattacks

    def square(model: FreeModel, images: Tensor) -> object:
        attack = torchattacks.Square(model, eps=UNREACHABLE["epsilon"], n_queries=BUDGET)
        return attack(images, torch.zeros(len(images), dtype=torch.long))

    def with_foolbox(attack: foolbox.Attack) -> tuple[str, Callable[[FreeModel, Tensor], object]]:
        return "foolbox", lambda model, images: attack.run(
            foolbox.PyTorchModel(model, (0, 1)), images, torch.zeros(len(images), dtype=torch.long)
        )

    return {
        "Square": ("torchattacks", square),
        "Boundary": with_foolbox(foolbox.attacks.BoundaryAttack()),
        "PointWise": with_foolbox(foolbox.attacks.PointwiseAttack()),
        "HopSkipJump": with_foolbox(foolbox.attacks.HopSkipJumpAttack()),
    }


def simulated() -> None:
    """The default search through the command, from the device's first call to its last."""
    print_row("Side", "Inputs", "Processes", "Batch size", "Rows a call", "Rows/s", "Simulated device busy")
    for side, row_seconds, inputs, processes, batch_size in SIMULATIONS:
        with tempfile.TemporaryDirectory() as scratch:
            log, photos = Path(scratch, "log"), Path(scratch, "photos")
            log.write_bytes(BOOKING.pack(0, 0, 0))
            photos.mkdir()
            for index, image in enumerate(greyish(inputs, side)):
                (photos / f"{index}.png").write_bytes(cl.Images().encode(image))
            settings = {"row_seconds": row_seconds, "log": str(log)}
            target = {"class_path": "benchmarks.speed_stand_ins.SimulatedDevice", "init_args": settings}
            flags = [f"--model.target={json.dumps(target)}", f"--model.batch_size={json.dumps(batch_size)}"]
            flags += ["--data=ImageFolder", f"--data.root={photos}", f"--run_dir={scratch}/run"]
            run_command("attack", *flags, f"--processes_per_device={processes}", "--trainer.enable_progress_bar=false")
            starts, ends, rows = zip(*list(BOOKING.iter_unpack(log.read_bytes()))[1:], strict=True)
        span, busy = ends[-1] - starts[0], sum(ends) - sum(starts)
        cells = f"{sum(rows) / len(rows):.0f}", f"{sum(rows) / span:.0f}", f"{busy / span:.0%}"
        print_row(side, inputs, processes, batch_size or "found", *cells)


def traffic() -> None:
    """On the tests' pretend device, for each row of a whole run."""
    sys.path.append(str(ROOT / "tests"))
    import pretend_gpu

    pretend_gpu.factories()
    pretend_gpu.queueing()
    print_row("Attack", "Side", "Inputs", "Bytes in a row", "Bytes to the device", "Bytes to the host", "Waits")
    for attack, side, inputs, budget in [
        (cl.attacks.Certifiable(), 32, 16, 500),
        (cl.attacks.Square(**UNREACHABLE), 32, 64, 200),
        (cl.attacks.Certifiable(), 224, 8, 500),
    ]:
        model, images = FreeModel().to(pretend_gpu.DEV), greyish(inputs, side)
        pretend_gpu.TRAFFIC.clear()
        cl.evaluate(model, images, attack=attack, budget=budget, batch_size=64)
        each = Counter({name: count / model.rows for name, count in pretend_gpu.TRAFFIC.items()})
        copied = (f"{size:.0f}" for size in (images[0].nbytes, each["bytes to the device"], each["bytes to the host"]))
        print_row(type(attack).__name__, side, inputs, *copied, f"{each['waits']:.3f}")
