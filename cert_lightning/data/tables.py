"""CSV files of paths and labels, as a spreadsheet saves them."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from cert_lightning.core.errors import UsageError, require


def read_table(table: Path, columns: list[str], optional: Sequence[str] = ()) -> list[list[str]]:
    """The named columns, of which the last is the label and the others are paths, and then the optional ones."""
    lines = io.StringIO(read_text(table)).readlines()
    longest = max(map(len, lines), default=0)
    require(longest < csv.field_size_limit(), f"{table} has a line of {longest:,} characters: it is no table of paths")
    for number, line in enumerate(lines):
        for delimiter in ",;\t":
            header = [
                cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            if set(columns) <= set(header):
                for name in (*columns, *optional):
                    require(header.count(name) < 2, f"{table} has two columns named {name}")
                rows = [dict(zip(header, row, strict=False)) for row in _rows(table, lines, number + 1, delimiter)]
                require(rows, f"{table} lists no files")
                return [[*_cells(row, columns, table), *(row.get(name, "") for name in optional)] for row in rows]
    raise UsageError(f"{table} needs a header row with the columns {' and '.join(columns)}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {error}") from error


def _rows(table: Path, lines: list[str], start: int, delimiter: str) -> Iterator[list[str]]:
    """Strictly, since an open quote would swallow the rows after it."""
    trimmed = (f"{line.rstrip()}\n" for line in lines[start:])
    reader, done = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True), 0
    try:
        for row in reader:
            done = reader.line_num
            if "".join(row).strip():
                yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise UsageError(f"{table} has a quote that does not end its cell, in line {start + done + 1}") from error


def _cells(row: dict[str, str], columns: list[str], table: Path) -> list[str]:
    *paths, label = (row.get(column, "") for column in columns)
    require(all(paths) and label, f"{table} has a row without a path or a label: {', '.join(row.values())}")
    require("\n" not in label, f"{table} has a label of several lines, for {paths[0]}: check its quotes")
    return [*(path.replace("\\", "/") for path in paths), label.removesuffix(".0")]
