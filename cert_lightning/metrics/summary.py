"""What a run's records add up to."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from cert_lightning.metrics import definitions
from cert_lightning.metrics.definitions import DEFINITIONS, Definition
from cert_lightning.metrics.verdict import verdict
from cert_lightning.query.record import FOOLED_NOT_CERTIFIED, Record

FORMAT = 1


def summarise(records: Sequence[Record], unfinished: int = 0, required: float | None = None) -> dict[str, Any]:
    chosen = DEFINITIONS | definitions.for_detector(None)
    details = {name: _compute(definition, records) for name, definition in chosen.items()}
    details["quiet_rate"] = _compute(definitions.QUIET_RATE, records if details["snr"]["count"] else [])
    curve = definitions.curve(definitions.CERTIFIED_RATE_BY_DISTANCE.values(records))
    return {
        "format": FORMAT,
        "verdict": verdict(records, unfinished, required),
        "inputs": len(records),
        "statuses": dict(Counter(record.status for record in records)),
        "undecided": sum(record.undecided for record in records),
        "fooled_not_certified": sum(record.outcome == FOOLED_NOT_CERTIFIED for record in records),
        "norm": next((record.norm for record in records), None),
        "epsilon": next((record.epsilon for record in records), None),
        "feedback": next((record.feedback for record in records), None),
        **{name: detail["value"] for name, detail in details.items()},
        "false_positive_rate": _compute(definitions.FALSE_POSITIVE_RATE, records)["value"],
        "total_queries": sum(record.queries for record in records),
        "total_overhead": sum(record.overhead for record in records),
        "total_retries": sum(record.retries for record in records),
        "expected_false_certificates": math.fsum(record.alpha or 0 for record in records),
        "surrogate": next((record.surrogate for record in records), None),
        "warnings": _warnings(records, details["clean_accuracy"]["high"]),
        "details": details,
        "detectors": _detectors(records),
        "certified_rate_by_distance": {name: values.tolist() for name, values in curve.items()},
    }


def _detectors(records: Sequence[Record]) -> dict[str, Any]:
    return {
        name: {
            "threshold": found.threshold if found.threshold is None or math.isfinite(found.threshold) else None,
            "false_positive_rate": plain(definitions.proportion(found.false_positives, found.benign)),
            "flagged_streams": _compute(definitions.flagged_streams(name), records)
            | {"count": max(record.detections[name].streams for record in records if name in record.detections)},
            "flagged_shots": plain(definitions.proportion(found.flagged_shots, found.shots)),
            **{key: _compute(definition, records) for key, definition in definitions.for_detector(name).items()},
        }
        for name, found in next((record.detections for record in records), {}).items()
    }


def _compute(definition: Definition, records: Sequence[Record]) -> dict[str, Any]:
    return plain(definition.summarise(definition.values(records)))


def plain(results: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in results.items()}


def _warnings(records: Sequence[Record], accuracy_at_most: float | None) -> list[str]:
    warnings = []
    if accuracy_at_most is not None and accuracy_at_most < 0.5:
        warnings.append("Clean accuracy is low: check the labels' order, and the model's normalisation.")
    if errors := [record for record in records if record.status == "error"]:
        warnings.append(f"{len(errors)} of the inputs ended in an error, first {errors[0].id}: {errors[0].message}")
    if silent := [record for record in records if record.status == "undecided"]:
        warnings.append(f"{len(silent)} of the inputs are undecided, first {silent[0].id}: {silent[0].message}")
    attacked = [record for record in records if record.attacked]
    never_changed = not any(record.trace or record.fooled or record.target is not None for record in attacked)
    if len(attacked) > 4 and len({record.prediction for record in attacked}) == 1 and never_changed:
        warnings.append("The model gave one and the same answer to every query: check what it returns.")
    if earlier := sum(record.wrong_answers is None and record.attacked for record in records):
        warnings.append(
            f"{earlier} of the records are from release 0.2 or before, which could miss that a model was fooled. "
            "Those with no certificate from a certifiable attack count as undecided. Delete one to attack it again."
        )
    return warnings
