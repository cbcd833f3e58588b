"""The paper's metrics (section 5.1): what each takes from a record, and how those values are summarised.

Intervals are two-sided, at 95%. A result with no values behind it is NaN. Nothing here needs torch.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from cert_lightning.certify import confidence
from cert_lightning.query.record import Detection, Record

TAIL = 0.025
CURVE_POINTS = 50
QUIET_DECIBELS = 30

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Definition:
    summarise: Callable[[Values], dict[str, Any]]
    value: Callable[[Record], float | None]

    def values(self, records: Iterable[Record]) -> Values:
        return np.array([value for record in records if (value := self.value(record)) is not None], np.float64)


def share(values: Values) -> dict[str, float]:
    """The mean of values in [0, 1], with a Clopper-Pearson interval."""
    return proportion(float(values.sum()), len(values))


def proportion(total: float, count: int) -> dict[str, float]:
    if not count:
        return {"value": math.nan, "low": math.nan, "high": math.nan, "count": 0}
    low, high = (
        confidence.lower_bound(math.floor(total), count, TAIL),
        confidence.upper_bound(math.ceil(total), count, TAIL),
    )
    return {"value": total / count, "low": low, "high": high, "count": count}


def spread(values: Values) -> dict[str, float]:
    """The mean with Student's interval, and the median."""
    count = len(values)
    mean, median = (float(values.mean()), float(np.median(values))) if count else (math.nan, math.nan)
    reach = float(stdtrit(count - 1, 1 - TAIL) * values.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan
    return {"value": mean, "low": mean - reach, "high": mean + reach, "median": median, "count": count}


def size(values: Values) -> dict[str, float]:
    """The spread of something that is never negative."""
    result = spread(values)
    return result | {"low": max(result["low"], 0)}


def curve(values: Values) -> dict[str, Values]:
    """The share of values at or below each distance."""
    reached = np.unique(values[np.isfinite(values)])
    distances = reached[np.linspace(0, len(reached) - 1, min(len(reached), CURVE_POINTS)).round().astype(int)]
    return {"distances": distances, "rates": (values <= distances[:, None]).sum(1) / max(1, len(values))}


def of_attacked(value: Callable[[Record], float | None]) -> Callable[[Record], float | None]:
    return lambda record: value(record) if record.attacked else None


def of_examples(value: Callable[[Record], float | None]) -> Callable[[Record], float | None]:
    """Those that meet the goal, with or without a certificate."""

    def of_record(record: Record) -> float | None:
        meets_the_goal = record.fooled and record.target in (None, record.adversarial_label)
        return value(record) if record.status == "success" or meets_the_goal else None

    return of_record


def _accuracy_under_unchecked_sample(record: Record) -> float | None:
    if record.lower_bound is None:
        return record.accuracy
    return None if record.success_frequency is None else 1 - record.success_frequency


def _survives_saving(record: Record) -> float | None:
    return record.saved_frequency >= 0.5 if record.fooled and record.saved_frequency is not None else None


def for_detector(detector: str | None) -> dict[str, Definition]:
    """For one detector, or for all together."""

    def of_flags(value: Callable[[Detection, Record], float | None]) -> Callable[[Record], float | None]:
        def of_record(record: Record) -> float | None:
            together = Detection(flagged=record.flagged_queries, first=record.queries_to_detection)
            found = together if detector is None else record.detections.get(detector)
            return value(found, record) if found and record.detections and record.attacked else None

        return of_record

    return {
        "detection_rate": Definition(share, of_flags(lambda found, _: found.flagged > 0)),
        "queries_to_detection": Definition(size, of_flags(lambda found, _: found.first)),
        "detection_coverage": Definition(
            spread_of_shares, of_flags(lambda found, record: found.flagged / record.queries if found.flagged else None)
        ),
    }


def flagged_streams(detector: str) -> Definition:
    """The share of benign users, each with as many queries as an input's attack, who were flagged."""

    def of_record(record: Record) -> float | None:
        found = record.detections.get(detector)
        return found.flagged_streams / found.streams if found and found.streams else None

    return Definition(lambda shares: {"value": spread(shares)["value"]}, of_attacked(of_record))


def spread_of_shares(values: Values) -> dict[str, float]:
    result = size(values)
    return result | {"high": min(result["high"], 1)}


def _quiet_success(record: Record) -> bool:
    return record.status == "success" and record.snr is not None and record.snr >= QUIET_DECIBELS


DEFINITIONS = {
    "clean_accuracy": Definition(
        share, lambda record: None if None in (record.label, record.prediction) else record.label == record.prediction
    ),
    "accuracy_under_attack": Definition(share, lambda record: record.accuracy),
    "accuracy_under_unchecked_sample": Definition(share, _accuracy_under_unchecked_sample),
    "undecided_rate": Definition(share, lambda record: record.undecided),
    "unanswered_rate": Definition(
        spread_of_shares, lambda record: record.unanswered / record.queries if record.queries else None
    ),
    "saved_rate": Definition(share, _survives_saving),
    "success_rate": Definition(share, of_attacked(lambda record: record.status == "success")),
    "certified_rate": Definition(share, of_attacked(lambda record: record.alpha and record.lower_bound is not None)),
    "queries": Definition(size, of_attacked(lambda record: record.queries)),
    "accounts": Definition(size, of_attacked(lambda record: record.accounts)),
    "rpqs": Definition(size, of_attacked(lambda record: record.rpqs)),
    "sample_distance": Definition(size, of_examples(lambda record: record.distance)),
    "l2_distance": Definition(size, of_examples(lambda record: record.l2_distance)),
    "center_distance": Definition(size, of_examples(lambda record: record.center_distance)),
    "snr": Definition(spread, of_examples(lambda record: record.snr)),
    "certified_radius": Definition(size, of_attacked(lambda record: record.certified_radius)),
}
QUIET_RATE = Definition(share, of_attacked(_quiet_success))
FALSE_POSITIVE_RATE = Definition(spread_of_shares, lambda record: record.false_positive_rate)
CERTIFIED_RATE_BY_DISTANCE = Definition(
    curve, of_attacked(lambda record: math.inf if record.center_distance is None else record.center_distance)
)
