"""Runs grouped by threat model, with seeds pooled and the worst case over attacks."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any, Literal, TypeVar

from cert_lightning.metrics.summary import summarise
from cert_lightning.query.record import Record
from cert_lightning.report.runs import Run
from cert_lightning.report.threat import ThreatModel

Key = TypeVar("Key", bound=Hashable)


@dataclass(eq=False)
class Row:
    """One attack, or the worst case over several. It has a list of records for each seed."""

    name: str
    kind: Literal["attack", "worst case", "white box"]
    runs: list[Run]
    seeds: list[list[Record]]

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        return (
            [summarise(records) for records in self.seeds]
            if self.kind == "worst case"
            else [run.summary for run in self.runs]
        )

    @property
    def records(self) -> list[Record]:
        return [record for records in self.seeds for record in records]

    def mean(self, metric: str) -> float | None:
        return fmean(values) if (values := self._values(metric)) else None

    def spread(self, metric: str) -> float | None:
        """The standard deviation over the seeds."""
        return stdev(values) if len(values := self._values(metric)) > 1 else None

    def _values(self, metric: str) -> list[float]:
        return [summary[metric] for summary in self.summaries if summary[metric] is not None]


@dataclass(eq=False)
class Group:
    threat: ThreatModel
    attacks: list[Row]  # the strongest first
    others: list[Row]  # the worst case, and any white-box reference

    @property
    def rows(self) -> list[Row]:
        return [*self.attacks, *self.others]

    @property
    def worst(self) -> Row:
        return next((row for row in self.others if row.kind == "worst case"), self.attacks[0])


def group(runs: Sequence[Run]) -> list[Group]:
    by_threat, groups = _by(runs, lambda run: run.threat), []
    for threat, members in by_threat.items():
        attacks = sorted(_pooled(members, "attack"), key=_strength)
        references = [run for other, found in by_threat.items() if other.is_reference_for(threat) for run in found]
        worst = [_worst_case(members)] if len(attacks) > 1 else []
        groups.append(Group(threat, attacks, worst + _pooled(references, "white box")))
    return groups


def _pooled(runs: list[Run], kind: Any) -> list[Row]:
    def without_seed(run: Run) -> str:
        return json.dumps({**run.settings, "seed_everything": None, "data": run.manifest.get("data")}, sort_keys=True)

    rows = []
    for seeds in _by(runs, without_seed).values():
        shared = [value for axis, value in seeds[0].axes.items() if all(run.axes.get(axis) == value for run in seeds)]
        name = ", ".join(shared) or seeds[0].kind("model.attack")
        seeds = [first for first, *_ in _by(seeds, _seed).values()]  # a seed that is run twice tells no more
        rows.append(
            Row(f"White box: {name}" if kind == "white box" else name, kind, seeds, [run.records for run in seeds])
        )
    return rows


def _worst_case(runs: list[Run]) -> Row:
    """For each seed and input, the record with the lowest accuracy, and of those the nearest."""

    def harm(record: Record) -> tuple[float, float]:
        nearest = record.trace[-1][1] if record.trace else float("inf")
        return 2 if record.accuracy is None else record.accuracy, nearest

    seeds = []
    for members in _by(runs, _seed).values():
        inputs = defaultdict(list)
        for run in members:
            for record in run.records:
                inputs[run.kind("data"), run.settings.get("data.root"), record.id].append(record)
        seeds.append([min(records, key=harm) for records in inputs.values()])
    return Row("Worst case for each input", "worst case", runs, seeds)


def _strength(row: Row) -> tuple[float, float]:
    """Within a bound, by accuracy and then by queries. Without one, by distance."""
    accuracy, queries, distance = (row.mean(name) for name in ("accuracy_under_attack", "queries", "sample_distance"))
    if row.runs[0].threat.epsilon is None:
        return distance or float("inf"), queries or 0
    return 2 if accuracy is None else accuracy, queries or 0


def _seed(run: Run) -> int:
    return int(run.settings["seed_everything"])


def _by(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    found = defaultdict(list)
    for run in runs:
        found[key(run)].append(run)
    return found
