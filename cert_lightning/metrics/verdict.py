"""The gate: whether accuracy under attack meets what the owner requires."""

import math
from collections.abc import Sequence
from typing import Any

from cert_lightning.core.errors import require
from cert_lightning.metrics.definitions import DEFINITIONS
from cert_lightning.query.record import Record

LEAST_BUDGET = 100  # with fewer queries even the strongest attack leaves many an undefended input standing


def check_requirement(required: float, epsilon: float | None, budget: int) -> None:
    require(0 < required <= 1, f"--require takes an accuracy above 0 and at most 1, such as 0.4, not {required:g}")
    require(epsilon is not None, "--require needs a bound: without an epsilon nearly any input can be fooled")
    require(budget >= LEAST_BUDGET, f"--require needs a budget of {LEAST_BUDGET} or more: {budget} would say nothing")


def verdict(records: Sequence[Record], unfinished: int = 0, required: float | None = None) -> dict[str, Any]:
    """It passes only if the requirement holds with every undecided or unfinished input counted as fooled."""
    definition = DEFINITIONS["accuracy_under_attack"]
    values, inputs = definition.values(records), len(records) + unfinished
    accuracy, at_worst = definition.summarise(values), float(values.sum()) / max(1, inputs)
    result = None
    if required is not None:
        least = required - 1e-9  # 2 of 5 meets 0.4
        result = "pass" if at_worst >= least else "fail" if accuracy["value"] < least else "inconclusive"
    figures = {name: None if math.isnan(accuracy[name]) else accuracy[name] for name in ("value", "low", "high")}
    return {
        "result": result,
        "required": required,
        "accuracy": figures["value"],
        "low": figures["low"],
        "high": figures["high"],
        "accuracy_if_undecided_are_fooled": at_worst,
        "undecided": inputs - len(values),
    }
