"""The table that sets runs side by side, for the page and as Markdown, LaTeX and CSV."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cert_lightning.core.files import write_atomically
from cert_lightning.folders.results import csv_text
from cert_lightning.report.paper import CAVEAT, printed_figures
from cert_lightning.report.runs import Run
from cert_lightning.report.tables import Show, Table, as_text, bound_in_words, number, percent, with_interval

COLUMNS: dict[str, tuple[str, Show]] = {
    "clean_accuracy": ("Clean accuracy", percent),
    "accuracy_under_attack": ("Accuracy under attack", percent),
    "undecided_rate": ("Undecided", percent),
    "success_rate": ("Success", percent),
    "quiet_rate": ("Success at 30 dB", percent),
    "queries": ("Queries", number),
    "l2_distance": ("Example, l2", number),
    "center_distance": ("Centre, l2", number),
    "saved_rate": ("Survive saving", percent),
    "unanswered_rate": ("Unanswered", percent),
    "snr": ("SNR, dB", number),
    "detection_rate": ("Detected", percent),
}
LEGEND = "Brackets hold 95% intervals. Distances are over the examples, and queries over all attacked inputs."


def comparison(runs: dict[str, Run], intervals: bool = True) -> Table:
    """A row for each named run. Columns that no run has a value for are left out."""
    header = ["Run", "Bound", "Inputs", *(title for title, _ in COLUMNS.values()), "False positives", "The paper"]
    rows = [
        [
            name,
            bound_in_words(run.summary),
            str(len(run.records)),
            *(
                with_interval(run.summary["details"][key], show) if intervals else show(run.summary[key])
                for key, (_, show) in COLUMNS.items()
            ),
            percent(run.summary["false_positive_rate"]),
            "; ".join(printed_figures(run) if intervals else []) or "-",
        ]
        for name, run in runs.items()
    ]
    filled = [column for column in zip(header, *rows, strict=True) if set(column[1:]) != {"-"}]
    return list(zip(*filled, strict=True))


def write_tables(runs: Sequence[Run], folder: Path) -> None:
    table = comparison({run.title: run for run in runs})
    notes = f"{LEGEND} {CAVEAT}" if table[0][-1] == "The paper" else LEGEND
    plain: Table = [[re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in table]
    write_atomically(folder / "table.md", f"{as_text(plain, 'pipe')}\n\n{notes}\n")
    write_atomically(folder / "table.tex", f"% {notes}\n{as_text(table, 'latex_booktabs')}\n")
    rows = [_exact(run) for run in runs]
    header = list(dict.fromkeys([*(axis for run in runs for axis in run.axes), *rows[0]]))
    write_atomically(folder / "table.csv", csv_text([header, *([row.get(key) for key in header] for row in rows)]))


def _exact(run: Run) -> dict[str, Any]:
    figures = {
        name if key == "value" else f"{name}_{key}": detail[key]
        for name, detail in run.summary["details"].items()
        for key in ("value", "low", "high")
    }
    others = {"false_positive_rate": run.summary["false_positive_rate"], "paper": "; ".join(printed_figures(run))}
    return {
        **run.axes,
        "inputs": len(run.records),
        **figures,
        **others,
        **{name: run.summary[name] for name in ("norm", "epsilon")},
    }
