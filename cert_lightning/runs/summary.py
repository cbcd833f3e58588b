"""summary.json: what a run's records add up to."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cert_lightning.files import write_atomically
from cert_lightning.query.record import Record
from cert_lightning.runs.metrics import CertifiedRateByDistance, RecordMetric, attack_metrics
from cert_lightning.runs.records import read_records, write_table

FORMAT = 1
LOCAL: dict[str, Any] = {"sync_on_compute": False}  # the stored records are already every process's


def summarise(records: Sequence[Record]) -> dict[str, Any]:
    details = {name: _compute(metric, records) for name, metric in attack_metrics(**LOCAL).items()}
    curve = _compute(CertifiedRateByDistance(**LOCAL), records)
    return {
        "format": FORMAT,
        "inputs": len(records),
        "statuses": dict(Counter(record.status for record in records)),
        **{name: detail["value"] for name, detail in details.items()},
        "total_queries": sum(record.queries for record in records),
        "total_overhead": sum(record.overhead for record in records),
        "expected_false_certificates": math.fsum(record.alpha or 0 for record in records),
        "surrogate": next((record.surrogate for record in records), None),
        "warnings": _warnings(records, details["clean_accuracy"]["high"]),
        "details": details,
        "certified_rate_by_distance": curve,
    }


def write_results(folder: Path) -> dict[str, Any]:
    """Write results.csv and summary.json from the folder's records, and return the summary."""
    records = list(read_records(folder, whole=False))
    summary = summarise(records)
    write_table(records, folder / "results.csv")
    write_atomically(folder / "summary.json", json.dumps(summary, indent=1, allow_nan=False))
    return summary


def _compute(metric: RecordMetric, records: Sequence[Record]) -> dict[str, Any]:
    metric.update(records)
    results = metric.compute()
    if isinstance(metric, CertifiedRateByDistance):
        return {name: value.flatten().tolist() for name, value in results.items()}
    plain = {name: None if value.isnan() else value.item() for name, value in results.items()}
    return plain | {"count": int(results["count"])}


def _warnings(records: Sequence[Record], accuracy_at_most: float | None) -> list[str]:
    warnings = []
    if accuracy_at_most is not None and accuracy_at_most < 0.5:
        warnings.append("Clean accuracy is low: check the labels' order, and the model's normalisation.")
    if errors := [record for record in records if record.status == "error"]:
        warnings.append(f"{len(errors)} of the inputs ended in an error, first {errors[0].id}: {errors[0].message}")
    return warnings
