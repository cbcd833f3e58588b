"""CSV files of paths and labels, as a spreadsheet saves them."""

import csv
import io
from pathlib import Path

from cert_lightning.core.errors import UsageError, require


def read_table(table: Path, columns: list[str]) -> list[list[str]]:
    """The named columns, of which the last is the label and the others are paths."""
    text = read_text(table)
    longest = max(map(len, text.splitlines()), default=0)
    require(longest < csv.field_size_limit(), f"{table} has a line of {longest:,} characters: it is no table of paths")
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        for row in rows:
            header = [cell.lower() for cell in row]
            if set(columns) <= set(header):
                found = [_cells(dict(zip(header, row, strict=False)), columns, table) for row in rows]
                require(found, f"{table} lists no files")
                return found
    raise UsageError(f"{table} needs a header row with the columns {' and '.join(columns)}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {error}") from error


def _cells(row: dict[str, str], columns: list[str], table: Path) -> list[str]:
    *paths, label = (row.get(column, "") for column in columns)
    require(all(paths) and label, f"{table} has a row without a path or a label: {', '.join(row.values())}")
    return [*(path.replace("\\", "/") for path in paths), label.removesuffix(".0")]
