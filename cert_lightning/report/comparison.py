"""The tables that set runs side by side, one for each threat model: for the page, and as Markdown, LaTeX and CSV."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import LATEX_ESCAPE_RULES

from cert_lightning.core.files import write_atomically
from cert_lightning.folders.results import csv_text
from cert_lightning.metrics.curves import CURVES
from cert_lightning.report.groups import Group, Row
from cert_lightning.report.paper import CAVEAT, printed_figures
from cert_lightning.report.runs import Run
from cert_lightning.report.tables import Show, Table, as_text, number, percent, with_interval

COLUMNS: dict[str, tuple[str, Show]] = {
    "clean_accuracy": ("Clean accuracy", percent),
    "accuracy_under_attack": ("Accuracy under attack", percent),
    "undecided_rate": ("Undecided", percent),
    "success_rate": ("Success", percent),
    "certified_rate": ("Certified", percent),
    "quiet_rate": ("Success at 30 dB", percent),
    "queries": ("Queries", number),
    "accounts": ("Accounts", number),
    "l2_distance": ("Example, l2", number),
    "center_distance": ("Centre, l2", number),
    "saved_rate": ("Survive saving", percent),
    "unanswered_rate": ("Unanswered", percent),
    "snr": ("SNR, dB", number),
    "detection_rate": ("Detected", percent),
    "false_positive_rate": ("False positives", percent),
}
OF_THE_WORST_CASE = ("clean_accuracy", "accuracy_under_attack", "undecided_rate")
SHOWN_IF_ANY = ("undecided_rate", "unanswered_rate")
LEGEND = (
    "Brackets hold 95% intervals. Over several seeds a figure is their mean ± their standard deviation. "
    "Distances are over the examples, and queries over all attacked inputs."
)


def comparison(group: Group, intervals: bool = True) -> Table:
    """Columns that no row has a value for are left out."""
    rows = group.rows
    shown = [name for name in COLUMNS if name not in SHOWN_IF_ANY or any(row.mean(name) for row in rows)]
    columns = [
        ("Attack", *(row.name for row in rows)),
        ("Inputs", *(str(len(row.seeds[0])) + f" x {len(row.seeds)} seeds" * (len(row.seeds) > 1) for row in rows)),
        *((COLUMNS[name][0], *(_cell(row, name, intervals) for row in rows)) for name in shown),
        ("The paper", *((intervals and row.kind == "attack" and _paper(row.runs[0])) or "-" for row in rows)),
    ]
    return list(zip(*(column for column in columns if set(column[1:]) != {"-"}), strict=True))


def overview(groups: Sequence[Group]) -> Table:
    """A line for each threat model. They are not ranked, since they ask different things of a model."""
    header = ("Model", "Bound", "Attacker", "Clean accuracy", "Accuracy under attack, worst case", "Strongest attack")
    return [header] + [
        (
            group.threat.defended_model,
            group.threat.bound,
            group.threat.attacker,
            *(_cell(group.worst, name, False) for name in ("clean_accuracy", "accuracy_under_attack")),
            group.attacks[0].name,
        )
        for group in groups
    ]


def write_tables(groups: Sequence[Group], folder: Path) -> None:
    tables = [(str(group.threat), comparison(group)) for group in groups]
    notes = f"{LEGEND} {CAVEAT}" if any(table[0][-1] == "The paper" for _, table in tables) else LEGEND
    markdown = (
        f"## {_plain(title)}\n\n{as_text([[*map(_plain, row)] for row in table], 'pipe')}" for title, table in tables
    )
    write_atomically(folder / "table.md", "\n\n".join([*markdown, notes]) + "\n")
    latex = (f"{_escaped(title)}\n\n{as_text(table, 'latex_booktabs')}" for title, table in tables)
    write_atomically(folder / "table.tex", "\n\n".join([f"% {notes}", *latex]).replace("±", r"$\pm$") + "\n")
    _write_csv(folder / "table.csv", [row for group in groups for row in _exact(group)])
    _write_csv(folder / "curves.csv", [point for group in groups for point in _points(group)])


def _cell(row: Row, name: str, intervals: bool) -> str:
    show, detail = COLUMNS[name][1], row.summaries[0]["details"].get(name)
    if row.kind == "worst case" and name not in OF_THE_WORST_CASE:
        return "-"
    if (spread := row.spread(name)) is not None:
        return f"{show(row.mean(name))} ± {show(spread)}"
    return with_interval(detail, show) if intervals and detail and len(row.seeds) == 1 else show(row.mean(name))


def _paper(run: Run) -> str:
    return "; ".join(printed_figures(run))


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _escaped(text: str) -> str:
    return "".join(LATEX_ESCAPE_RULES.get(character, character) for character in " ".join(text.split()))


def _exact(group: Group) -> Iterator[dict[str, Any]]:
    """Each run, and then what is pooled from them."""
    threat = {f"threat_{name}": value for name, value in group.threat.columns().items()}
    for run in (run for row in group.attacks for run in row.runs):
        figures = {
            name if key == "value" else f"{name}_{key}": detail[key]
            for name, detail in run.summary["details"].items()
            for key in ("value", "low", "high")
        }
        others = {"false_positive_rate": run.summary["false_positive_rate"], "paper": _paper(run)}
        yield {**run.axes, "inputs": len(run.records), **figures, **others, "row": "run", **threat}
    for row in group.rows:
        if row.kind != "attack" or len(row.seeds) > 1:
            names = OF_THE_WORST_CASE if row.kind == "worst case" else COLUMNS
            figures = {name: row.mean(name) for name in names} | {f"{name}_spread": row.spread(name) for name in names}
            kind = "seeds" if row.kind == "attack" else row.kind
            yield {"inputs": len(row.seeds[0]), **figures, "row": kind, **threat, "name": row.name}


def _points(group: Group) -> Iterator[dict[str, Any]]:
    for row in group.rows:
        for against, curve in CURVES.items():
            for place, accuracy in curve(row.records) if row.kind != "worst case" or against == "radius" else []:
                yield {
                    "threat": str(group.threat),
                    "name": row.name,
                    "against": against,
                    "x": place,
                    "accuracy": accuracy,
                }


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_atomically(path, csv_text([header, *([row.get(key) for key in header] for row in rows)]))
