"""A sweep's plan: a grid of overlays, as the arguments of one attack for each cell."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from cert_lightning.core.errors import UsageError, require
from cert_lightning.core.files import check_format, find_config, safe_name, write_atomically
from cert_lightning.folders.run import is_free_for

FORMAT = 1
OWN_KEYS = ("base", "grid", "needs", "stand_ins", "skip_missing")


@dataclass(frozen=True)
class Cell:
    axes: dict[str, str]
    arguments: list[str]
    missing: list[str]  # the files in `needs` that it uses, and that do not exist

    @property
    def title(self) -> str:
        return ", ".join(self.axes.values())

    @property
    def name(self) -> str:
        return safe_name("_".join(self.axes.values()).replace(" ", "-"))


class Sweep:
    """An overlay is a mapping, the path of a YAML file, a list of overlays, or null."""

    def __init__(self, configs: Sequence[str], flags: Sequence[str] = ()) -> None:
        self.name, self.flags = Path(configs[0]).stem, list(flags)
        contents = [_read(config) for config in configs]
        self.needs = {path: command for each in contents for path, command in each.get("needs", {}).items()}
        self.stand_ins = {old: new for each in contents for old, new in each.get("stand_ins", {}).items()}
        self.skip_missing = any(each.get("skip_missing") for each in contents)
        self.first = [each.get("base") for each in contents]
        self.last = [{key: value for key, value in each.items() if key not in OWN_KEYS} for each in contents]
        grid = next((each["grid"] for each in reversed(contents) if "grid" in each), None)
        require(grid, f"{configs[0]} is not a sweep: it has no grid")
        self.cells = [cell for part in (grid if isinstance(grid, list) else [grid]) for cell in self._cells(part)]
        for name, count in Counter(cell.name.lower() for cell in self.cells).items():
            require(count == 1, f"{count} cells of the grid are named {name}")

    def claim(self, folder: Path) -> None:
        manifest = folder / "sweep.json"
        is_ours = is_free_for(manifest, "cells", 0, "axes")
        require(is_ours, f"{folder} holds files that are not a sweep's: choose another --run_dir")
        cells = [{"folder": cell.name, "axes": cell.axes} for cell in self.cells]
        write_atomically(manifest, json.dumps({"format": FORMAT, "name": self.name, "cells": cells}, indent=1))

    def _cells(self, grid: Any) -> Iterator[Cell]:
        require(isinstance(grid, dict) and grid, "a grid maps each axis to its named overlays")
        axes = {str(axis): _read(values) if isinstance(values, str) else values for axis, values in grid.items()}
        for axis, values in axes.items():
            require(isinstance(values, dict) and values, f"the axis {axis} must map names to overlays")
        for choice in product(*(values.items() for values in axes.values())):
            overlays = list(self._resolved([self.first, [overlay for _, overlay in choice], self.last]))
            names = [str(name) for name, _ in choice]
            arguments = [argument for overlay in overlays for argument in _arguments(overlay)]
            missing = [path for path in self.needs if path in " ".join(arguments) and not Path(path).exists()]
            yield Cell(dict(zip(axes, names, strict=True)), [*arguments, *self.flags], missing)

    def _resolved(self, overlay: Any) -> Iterator[dict[str, Any]]:
        if isinstance(overlay, list):
            for part in overlay:
                yield from self._resolved(part)
        elif overlay:
            overlay = self._with_stand_ins(overlay)
            require(isinstance(overlay, str | dict), f"{overlay!r} is neither settings nor the path of a config")
            yield self._with_stand_ins(_read(overlay)) if isinstance(overlay, str) else overlay

    def _with_stand_ins(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._with_stand_ins(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._with_stand_ins(item) for item in value]
        return self.stand_ins.get(value, value) if isinstance(value, str) else value


def read_cells(folder: Path) -> tuple[str, dict[Path, dict[str, str]]]:
    """A stored sweep's name, and each cell's folder with its place in the grid."""
    path = folder / "sweep.json"
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format"], FORMAT, path)
        return stored["name"], {folder / "cells" / Path(cell["folder"]).name: cell["axes"] for cell in stored["cells"]}
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error


def _read(config: str) -> dict[str, Any]:
    try:
        content = yaml.safe_load(Path(find_config(config)).read_bytes())
    except yaml.YAMLError as error:
        raise UsageError(f"cannot read {config}: {' '.join(str(error).split())}") from error
    require(isinstance(content, dict), f"{config} does not hold settings")
    return dict(content)


def _arguments(overlay: dict[str, Any]) -> Iterator[str]:
    """A key with a dot is a flag, such as model.attack.p. The rest is a config."""
    if nested := {key: value for key, value in overlay.items() if "." not in key}:
        yield f"--config={json.dumps(nested, ensure_ascii=False)}"
    for key, value in overlay.items():
        if "." in key:
            yield f"--{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
