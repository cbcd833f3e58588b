"""What an extraction reports: the copy against the queries, round by round, and the detectors' false positives."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

from cert_lightning.core.errors import UsageError, first_line
from cert_lightning.core.files import check_format, write_atomically
from cert_lightning.query.record import Record

FORMAT = 1
FILE = "extraction.json"
COUNTS = ("queries", "overhead", "unanswered", "flagged_queries", "accounts")
SHARES = ("accuracy", "agreement")


def write_round(folder: Path, number: int, record: Record, shares: dict[str, float]) -> None:
    earlier = [row for row in read(folder)["rounds"] if row["round"] < number]
    row = {"round": number, **{name: getattr(record, name) for name in COUNTS}, **shares}
    detections = {name: asdict(detection) for name, detection in record.detections.items()}
    results = {"format": FORMAT, "rounds": [*earlier, row], "detections": detections}
    write_atomically(folder / FILE, json.dumps(results, indent=1))


def read(folder: Path) -> dict[str, Any]:
    if not (path := folder / FILE).exists():
        return {"rounds": [], "detections": {}}
    try:
        results: dict[str, Any] = json.loads(path.read_bytes())
        check_format(results["format"], FORMAT, path)
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"cannot read {path}: {first_line(error)}") from error
    return results


def text(folder: Path) -> str:
    results = read(folder)
    lines = [
        f"{name} flagged {found['false_positives']:,} of {found['benign']:,} benign queries."
        for name, found in results["detections"].items()
    ]
    return "\n".join([tabulate(results["rounds"], "keys", floatfmt=".1%", intfmt=","), *lines])
