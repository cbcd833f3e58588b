"""The runs that one report is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cert_lightning.core.errors import require
from cert_lightning.folders.reading import outlines
from cert_lightning.folders.results import stored_requirement
from cert_lightning.folders.run import read_manifest
from cert_lightning.folders.sweep import read_cells
from cert_lightning.metrics.summary import summarise
from cert_lightning.query.record import Record
from cert_lightning.report.threat import ThreatModel


@dataclass(eq=False)
class Run:
    folder: Path
    axes: dict[str, str]  # what tells it from the others
    required: float | None = None  # by default what was required before

    def __post_init__(self) -> None:
        self.manifest = read_manifest(self.folder)
        self.settings: dict[str, Any] = _unwrapped(self.manifest["settings"])
        self.records: list[Record] = list(outlines(self.folder))

    @cached_property
    def summary(self) -> dict[str, Any]:
        unfinished = len(self.manifest["ids"]) - len(self.records)
        return summarise(self.records, unfinished, self.required or stored_requirement(self.folder))

    @cached_property
    def threat(self) -> ThreatModel:
        return ThreatModel.of(self.manifest, self.summary)

    @property
    def p(self) -> float | None:
        """The success probability that it tries to prove."""
        return self.settings.get("model.attack.p") or self.settings.get("model.attack.certify")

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
    def adapts(self) -> bool:
        """Auto does so since the release that brought format 3."""
        attack = self.kind("model.attack")
        return attack == "Adaptive" or (attack == "Auto" and self.manifest["format"] >= 3)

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


def _unwrapped(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings of the attack inside `Adaptive` count as its own."""
    if not settings.get("model.attack.class_path", "").endswith(".Adaptive"):
        return settings
    return {key.replace("model.attack.attack.", "model.attack."): value for key, value in settings.items()} | settings


@dataclass
class Study:
    title: str
    runs: list[Run]
    absent: list[str]  # cells of a sweep that have not started

    @classmethod
    def read(cls, folders: Sequence[Path], required: float | None = None) -> "Study":
        """Each folder is a run's or a sweep's."""
        runs, absent, title = [], [], ""
        names = [folder.resolve().name for folder in folders]
        for folder, name in zip(folders, names, strict=True):
            own = {"run": name if names.count(name) == 1 else str(folder)}
            if not (folder / "sweep.json").exists():
                runs.append(Run(folder, own, required))
                continue
            title, cells = read_cells(folder)
            for cell, axes in cells.items():
                if (cell / "run.json").exists():
                    runs.append(Run(cell, own | axes if len(folders) > 1 else axes, required))
                else:
                    absent.append(", ".join(axes.values()))
        require(runs, f"no cell of {folders[0]} has started")
        if len(folders) > 1:
            return cls(f"{len(runs)} runs", runs, absent)
        return cls(f"Sweep {title}" if title else f"Audit of {runs[0].threat.model}", runs, absent)

    @property
    def has_one_set_of_inputs(self) -> bool:
        return len({tuple(run.manifest["ids"]) for run in self.runs}) == 1
