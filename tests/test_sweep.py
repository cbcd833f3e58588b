"""Sweeps, and every experiment of the paper at a small size."""

import csv
import json
import shlex

import filelock
import pytest
import yaml
from support import ROOT, make_photos, rows

from cert_lightning.folders.sweep import Sweep

PAPER = sorted(path.name for path in (ROOT / "configs" / "paper").glob("*.yaml") if path.name != "small.yaml")


@pytest.fixture
def sweep(tmp_path):
    def command(**more):
        data = {
            "class_path": "ImageFolder",
            "init_args": {"root": str(make_photos(tmp_path / "photos", ["a.png", "b.png"]))},
        }
        grid = {
            "defense": {"none": None, "RAND": "configs/defenses/rand-pre.yaml"},
            "attack": {"ours": None, "theirs": {"model.attack": "HopSkipJump"}},
        }
        config = {"base": {"model": {"target": "support:brightness", "budget": 150}, "data": data}, "grid": grid}
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(config | more, sort_keys=False))
        return ["sweep", "--config", tmp_path / "sweep.yaml", "--run_dir", tmp_path / "out"]

    return command


def test_a_grid_is_listed_run_on_the_same_inputs_and_resumed(cli, sweep, tmp_path):
    command, cells = sweep(), tmp_path / "out" / "cells"
    assert cli(*command, "--list").count("2 inputs left") == 4
    assert not (tmp_path / "out").exists()
    cli(*command, "--cells", 1, 4)
    assert "2 cells have no results" in (tmp_path / "out" / "report.html").read_text()
    finished = {path: path.stat().st_mtime_ns for path in cells.glob("*/records/*")}
    assert cli(*command, "--list").count("0 inputs left") == 2
    cli(*command)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    table = list(csv.DictReader((tmp_path / "out" / "table.csv").read_text().splitlines()))
    assert [row["row"] for row in table] == ["run", "run", "worst case"] * 2
    table = [row for row in table if row["row"] == "run"]
    assert [(row["defense"], row["attack"], row["certified_rate"]) for row in table] == [
        (defense, *attack) for defense in ("none", "RAND") for attack in (("ours", "1.0"), ("theirs", ""))
    ]
    assert all([row["id"] for row in rows(cell)] == ["a.png", "b.png"] for cell in cells.iterdir())
    assert json.loads((cells / "RAND_ours" / "run.json").read_text())["model"]["defenses"] == ["RandPre(sigma=0.02)"]


def test_it_goes_on_past_a_cell_that_fails_needs_a_file_or_is_in_use(cli, sweep, tmp_path):
    attacks = {"typo": {"model.bugdet": 3}, "absent": {"model.target": "runs/none.ckpt"}, "busy": None, "../..": None}
    command = sweep(grid={"attack": attacks}, needs={"runs/none.ckpt": "fit --config mine.yaml"})
    assert "no cell has any results" in cli(*command, "--cells", 1, status=2)
    with filelock.FileLock(tmp_path / "out" / "cells" / "busy" / ".lock"):
        printed = cli(*command, status=3)
    for expected in ("bugdet", "cert-lightning fit --config mine.yaml", "Another process", "2 of 4 cells failed"):
        assert expected in printed
    assert len(list(tmp_path.glob("out/cells/*/results.csv"))) == 1


def test_a_cell_can_run_in_two_processes(cli, sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    cli(*sweep(), "--cells", 1, "--trainer.devices", 2, "--trainer.accelerator", "cpu")
    assert len(rows(tmp_path / "out" / "cells" / "none_ours")) == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"grid": None}, "no grid"),
        ({"grid": {"attack": ["NES"]}}, "must map names"),
        ({"grid": {"attack": {"a": "absent.yaml"}}}, "absent.yaml"),
        ({"grid": {"attack": {"a": None, "A": None}}}, "2 cells of the grid are named"),
    ],
)
def test_a_bad_sweep_is_refused(cli, sweep, settings, cause):
    assert cause in cli(*sweep(**settings), status=2)


def covering(cells):
    """The numbers of a few cells that between them use every value of every axis."""
    seen, numbers = set(), []
    for number, cell in enumerate(cells, 1):
        if not cell.missing and not seen >= (values := set(cell.axes.values())):
            seen |= values
            numbers.append(number)
    return numbers


@pytest.mark.parametrize("name", PAPER)
def test_each_of_the_papers_sweeps_runs_with_the_small_overlay(
    cli, real_data, tmp_path, monkeypatch, hub_stand_ins, name
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CERT_LIGHTNING_DATA", str(real_data))
    configs = [f"configs/paper/{name}", "configs/paper/small.yaml"]
    cells = Sweep(configs).cells
    numbers = covering(cells)
    if name not in ("blacklight.yaml", "localization.yaml") and len(numbers) > 6:  # those two cover every attack
        numbers = numbers[:2] + numbers[-2:]
    speech = [number for number in numbers if "LibriSpeech" in cells[number - 1].title]
    command = ["sweep", "--config", configs[0], "--config", configs[1], "--data.limit", 1, "--model.benign", 40]
    budget = 300 if name == "blacklight.yaml" else 1200
    cli(*command, "--model.budget", budget, "--cells", *(number for number in numbers if number not in speech))
    if speech:
        quick = ["--model.attack.search.samples", 150, "--model.attack.search.ascent_steps", 1, "--data.seconds", 0.5]
        cli(*command, *quick, "--model.budget", 500, "--cells", *speech)
    statuses = [row["status"] for cell in tmp_path.glob("runs/*/cells/*") for row in rows(cell)]
    assert len(statuses) == len(numbers) > 0
    assert "error" not in statuses


@pytest.mark.parametrize("name", PAPER)
def test_every_checkpoint_that_a_sweep_uses_has_a_fit_command(name):
    plan = Sweep([f"configs/paper/{name}"])
    for cell in plan.cells:
        assert " ".join(cell.arguments).count("/model.safetensors") == len(cell.missing)


def test_those_fit_commands_parse(cli):
    needs = {path: command for name in PAPER for path, command in Sweep([f"configs/paper/{name}"]).needs.items()}
    for path, command in needs.items():
        assert command.endswith(f"--run_dir {path.removesuffix('/model.safetensors')}")
        with pytest.raises(SystemExit, match="0"):
            cli(*shlex.split(command), "--print_config")


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "configs" / "sweeps").glob("*.yaml")))
def test_the_manuals_sweeps_start(cli, real_data, tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT)
    cli("sweep", "--config", f"configs/sweeps/{name}", "--cells", 1, "--data.limit", 1, "--run_dir", tmp_path)
    assert (tmp_path / "report.html").exists()
