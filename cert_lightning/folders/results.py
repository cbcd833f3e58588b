"""summary.json and results.csv."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cert_lightning.core.files import write_atomically
from cert_lightning.query.record import COLUMNS, Record


def write_results(folder: Path, records: Sequence[Record], summary: dict[str, Any]) -> None:
    write_atomically(folder / "results.csv", csv_text([COLUMNS, *(record.row().values() for record in records)]))
    write_atomically(folder / "summary.json", json.dumps(summary, indent=1, allow_nan=False))


def stored_requirement(folder: Path) -> float | None:
    """What was last required of this run, so that a new report keeps its verdict."""
    with suppress(OSError, LookupError, TypeError, ValueError):
        return float(json.loads((folder / "summary.json").read_bytes())["verdict"]["required"])
    return None


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return table.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
