"""A finished sweep as one row for each cell, with the columns that apply to it.

python benchmarks/condensed.py SWEEP_FOLDER
"""

import sys
from pathlib import Path
from statistics import median

from common import print_row

import cert_lightning as cl
from cert_lightning.folders.sweep import read_cells
from cert_lightning.metrics.summary import summarise

MEANS = {
    "Accuracy under attack": "accuracy_under_attack",
    "Example l2": "l2_distance",
    "Centre l2": "center_distance",
    "SNR in dB": "snr",
    "Mean queries": "queries",
    "Mean accounts": "accounts",
    "Attacks flagged": "detection_rate",
    "False positives": "false_positive_rate",
}


def figures(folder: Path) -> dict[str, float | None]:
    records = cl.read_records(folder, whole=False)
    summary, attacked = summarise(records), [record for record in records if record.attacked]
    flagged = sum(record.flagged_queries or 0 for record in attacked) / sum(record.queries for record in attacked)
    shots = [each["flagged_shots"]["value"] for each in summary["detectors"].values()]
    return {
        "Attacked": len(attacked),
        "Successes": summary["statuses"].get("success", 0),
        "Median queries": median(record.queries for record in attacked),
        **{title: summary[name] for title, name in MEANS.items()},
        "Queries flagged": flagged if shots else None,
        "Repeated shots flagged": max(shots, default=None),
    }


if __name__ == "__main__":
    _, cells = read_cells(Path(sys.argv[1]))
    rows = [axes | figures(folder) for folder, axes in cells.items()]
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    print_row(*columns)
    for row in rows:
        print_row(*(f"{row[name]:.4g}" if isinstance(row[name], float) else row[name] for name in columns))
