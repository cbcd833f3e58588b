"""`sweep` and `dashboard`."""

import argparse
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from cert_lightning.cli.reports import publish
from cert_lightning.core.errors import Exit, FolderInUseError, UsageError, first_line, require
from cert_lightning.folders.sweep import Cell, Sweep


def sweep(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "cert-lightning sweep", allow_abbrev=False, epilog="Any other flag is attack's, and goes to every cell."
    )
    parser.add_argument("--config", action="append", required=True, help="A sweep, and then any overlays.")
    parser.add_argument("--run_dir", help="By default runs/NAME, after the first config.")
    parser.add_argument("--list", action="store_true", help="Show the cells and a time estimate, and run none.")
    parser.add_argument("--cells", type=int, nargs="+", help="Only the cells with these numbers.")
    parser.add_argument("--require", type=float, help="The accuracy under attack that every cell must keep.")
    options, flags = parser.parse_known_args(arguments)
    require(int(os.environ.get("WORLD_SIZE", 1)) == 1, "under torchrun, run attack; or start a sweep on each node")
    plan = Sweep(options.config, flags + [f"--require={options.require}"] * (options.require is not None))
    folder, numbers = Path(options.run_dir or f"runs/{plan.name}").expanduser(), range(1, len(plan.cells) + 1)
    require(set(options.cells or []) <= set(numbers), f"the cells are numbered from 1 to {len(numbers)}")
    cells = {number: plan.cells[number - 1] for number in options.cells or numbers}
    for path in dict.fromkeys(path for cell in cells.values() for path in cell.missing):
        print(f"{path} is missing. Make it with: cert-lightning {plan.needs[path]}")
    cells = {number: cell for number, cell in cells.items() if not (cell.missing and plan.skip_missing)}
    if options.list:
        _list(cells, folder)
        return 0
    plan.claim(folder)
    failures = 0
    for number, cell in cells.items():
        print(f"[{number}/{len(numbers)}] {cell.title}", flush=True)
        try:
            _run(cell, folder, plan.name)
        except FolderInUseError:
            print("  Another process has this cell.")
        except Exception as error:
            failures += 1
            print(f"  Failed: {first_line(error)}")
    require(any(folder.glob("cells/*/records")), "no cell has any results")
    status = publish([folder], required=options.require)
    if failures:
        print(f"{failures} of {len(cells)} cells failed. The same command tries them again.")
    return status or Exit.INCOMPLETE * (failures > 0)


def dashboard(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("cert-lightning dashboard", description="Needs `wandb login`.")
    parser.add_argument("entity", help="Your W&B user or team.")
    parser.add_argument("--project", default="cert-lightning")
    options = parser.parse_args(arguments)
    from cert_lightning.loggers.dashboard import publish_workspace

    try:
        print(f"Dashboard: {publish_workspace(options.entity, options.project)}")
    except Exception as error:  # the client and the network each have their own types
        raise UsageError(f"cannot publish the dashboard: {first_line(error)}") from error


def _arguments(cell: Cell, folder: Path) -> list[str]:
    require(not cell.missing, f"it needs {', '.join(cell.missing)}")
    return [*cell.arguments, f"--run_dir={folder / 'cells' / cell.name}"]


def _run(cell: Cell, folder: Path, group: str) -> None:
    from cert_lightning.cli.lightning import Attack

    arguments = _arguments(cell, folder)
    command = Attack(arguments, group)
    if command.trainer.world_size == 1:
        command.run()
    else:  # Lightning starts the other processes by repeating the command line
        environment = os.environ | {"WANDB_RUN_GROUP": group}
        status = subprocess.call([sys.executable, "-m", "cert_lightning", "attack", *arguments], env=environment)
        require(
            status in (Exit.DONE, Exit.INCOMPLETE) or (status == Exit.REFUTED and command.config.require),
            f"attack ended with status {status}",
        )


def _list(cells: dict[int, Cell], folder: Path) -> None:
    from cert_lightning.cli.lightning import Attack
    from cert_lightning.runs.estimate import Estimator

    estimator, total = Estimator(), 0.0
    for number, cell in cells.items():
        try:
            command = Attack(_arguments(cell, folder), quiet=True)
            left, seconds = estimator.estimate(command.model, command.datamodule, command.folder.path)
            state, total = f"{left} inputs left, {timedelta(seconds=round(seconds))}", total + seconds
        except UsageError as error:
            state = f"cannot run: {error}"
        print(f"{number:4}  {cell.title}: {state}", flush=True)
    print(
        f"The models take {timedelta(seconds=round(total))} in one process if every attack spends its whole budget. "
        f"Timing them took {estimator.rows} queries."
    )
