"""The runs that one report is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cert_lightning.core.errors import require
from cert_lightning.folders.reading import outlines
from cert_lightning.folders.run import read_manifest
from cert_lightning.folders.sweep import read_cells
from cert_lightning.metrics.summary import summarise
from cert_lightning.query.record import Record

MOST_TOGETHER = 20  # more runs than this are shown in groups, by their first axis


@dataclass(eq=False)
class Run:
    folder: Path
    axes: dict[str, str]  # what tells it from the others

    def __post_init__(self) -> None:
        self.manifest = read_manifest(self.folder)
        self.settings: dict[str, Any] = self.manifest["settings"]
        self.records: list[Record] = list(outlines(self.folder))

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self.records)

    @property
    def title(self) -> str:
        return ", ".join(self.axes.values())

    @property
    def target(self) -> str:
        """Its name, unless it was given as a class."""
        return str(self.settings.get("model.target", ""))

    @property
    def finished(self) -> bool:
        return len(self.records) == len(self.manifest["ids"])

    @property
    def certifies(self) -> bool:
        return "model.attack.p" in self.settings

    @property
    def attacked(self) -> list[Record]:
        return [record for record in self.records if record.attacked]

    @property
    def successes(self) -> list[Record]:
        return [record for record in self.records if record.status == "success"]

    @property
    def with_examples(self) -> list[Record]:
        shown = (record for record in self.records if record.fooled or record.status == "success")
        return [record for record in shown if record.distance is not None]

    @property
    def noise(self) -> tuple[str, float, float | None] | None:
        """The certified noise's family, width and beta."""
        follows_the_radius = "model.attack.epsilon" in self.settings and not self.kind("model.attack.noise")
        if not self.certifies or follows_the_radius:
            return None
        sigma, scale, beta = (self.settings.get(f"model.attack.noise.{name}") for name in ("sigma", "scale", "beta"))
        return self.kind("model.attack.noise") or "Gaussian", sigma or scale or 0.025, beta

    def kind(self, setting: str) -> str:
        """The name of the class that a setting chose."""
        return str(self.settings.get(f"{setting}.class_path", "")).rpartition(".")[2]

    def class_name(self, label: int | None) -> str:
        names = self.manifest["classes"] or []
        if label is None or label < 0:
            return "no answer"
        return names[label] if label < len(names) else f"class {label}"


@dataclass
class Study:
    title: str
    runs: list[Run]
    absent: list[str]  # cells of a sweep that have not started

    @classmethod
    def read(cls, folders: Sequence[Path]) -> "Study":
        """Each folder is a run's or a sweep's."""
        runs, absent, title = [], [], ""
        names = [folder.resolve().name for folder in folders]
        for folder, name in zip(folders, names, strict=True):
            own = {"run": name if names.count(name) == 1 else str(folder)}
            if not (folder / "sweep.json").exists():
                runs.append(Run(folder, own))
                continue
            title, cells = read_cells(folder)
            for cell, axes in cells.items():
                if (cell / "run.json").exists():
                    runs.append(Run(cell, own | axes if len(folders) > 1 else axes))
                else:
                    absent.append(", ".join(axes.values()))
        require(runs, f"no cell of {folders[0]} has started")
        if len(folders) > 1:
            return cls(f"{len(runs)} runs", runs, absent)
        return cls(f"Sweep {title}" if title else f"Attack on {runs[0].manifest['model']['name']}", runs, absent)

    @property
    def groups(self) -> dict[str, dict[str, Run]]:
        """Each group's runs, under what is left of their titles."""
        groups: dict[str, dict[str, Run]] = {}
        split = len(self.runs) > MOST_TOGETHER and all(len(run.axes) > 1 for run in self.runs)
        for run in self.runs:
            first, *rest = run.axes.values()
            groups.setdefault(first if split else "", {})[", ".join(rest) if split else run.title] = run
        return groups
