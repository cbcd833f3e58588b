"""One run's summary as rows of text, for the terminal and the page."""

from collections.abc import Callable, Sequence
from typing import Any

from tabulate import tabulate

Show = Callable[[float | None], str]
Table = list[Sequence[str]]  # the first row is the header


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percent(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2%}" if 0 < value < 0.01 else f"{value:.1%}"


METRICS: dict[str, tuple[str, Show]] = {
    "clean_accuracy": ("Clean accuracy", percent),
    "accuracy_under_attack": ("Accuracy under attack, {bound}", percent),
    "accuracy_under_unchecked_sample": ("The same, for one unchecked sample", percent),
    "undecided_rate": ("Undecided inputs", percent),
    "success_rate": ("Success rate", percent),
    "certified_rate": ("Certified rate (the attacker's)", percent),
    "quiet_rate": ("Success rate at 30 dB or better", percent),
    "sample_distance": ("Example distance, in the attack's norm", number),
    "center_distance": ("Centre distance, l2", number),
    "saved_rate": ("Examples that survive saving", percent),
    "snr": ("Signal-to-noise ratio, dB", number),
    "certified_radius": ("The smoothed model's certified radius", number),
    "queries": ("Queries", number),
    "unanswered_rate": ("Queries left unanswered", percent),
    "accounts": ("Accounts opened", number),
    "rpqs": ("Randomized parallel queries", number),
}


def interval(detail: dict[str, Any], show: Show) -> str:
    return "-" if detail["low"] is None else f"{show(detail['low'])} to {show(detail['high'])}"


def with_interval(detail: dict[str, Any], show: Show) -> str:
    return show(detail["value"]) + ("" if detail["low"] is None else f" ({interval(detail, show)})")


def summary_table(summary: dict[str, Any], bound: str) -> Table:
    """A row for each metric that has inputs behind it."""
    rows: Table = [("Metric", "Mean", "95% interval", "Median", "Inputs")]
    for name, (title, show) in METRICS.items():
        if (detail := summary["details"][name])["count"]:
            median = show(detail.get("median"))
            title = title.format(bound=bound)
            rows.append((title, show(detail["value"]), interval(detail, show), median, str(detail["count"])))
    return rows


def detector_table(summary: dict[str, Any]) -> Table:
    of_attacks = ("Attacks flagged", "First flag", "Queries flagged")
    header = ("Detector", "Threshold", *of_attacks, "False positives", "Benign streams", "Repeated shots")
    return [header] + [
        (
            name,
            number(found["threshold"]),
            percent(found["detection_rate"]["value"]),
            number(found["queries_to_detection"]["value"]),
            percent(found["detection_coverage"]["value"]),
            *(_share_of(found[key]) for key in ("false_positive_rate", "flagged_streams", "flagged_shots")),
        )
        for name, found in summary["detectors"].items()
    ]


def _share_of(detail: dict[str, Any]) -> str:
    return f"{percent(detail['value'])} of {detail['count']:,}" if detail["count"] else "-"


def notes(summary: dict[str, Any], manifest: dict[str, Any]) -> list[str]:
    statuses = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in summary["statuses"].items())
    lines = [
        f"Inputs: {statuses or 'none finished'}.",
        f"The attack made {summary['total_queries']:,} queries. "
        f"Checks, defenses and detectors sent the model {summary['total_overhead']:,} more rows.",
    ]
    if summary["detectors"]:
        lines.append(
            "False positives are flags on single benign inputs. A benign stream is a user with as many queries as the "
            "attack, flagged at least once. Repeated shots are simulated, and all of a user's show one scene."
        )
    if summary["total_retries"]:
        lines.append(f"The service turned away or lost {summary['total_retries']:,} more, which were sent again.")
    if summary["fooled_not_certified"]:
        lines.append(f"Fooled, not certified: {summary['fooled_not_certified']}. They count against the accuracy.")
    if summary["undecided"]:
        lines.append(f"Undecided: {summary['undecided']}. They are left out of the accuracy under attack.")
    if summary["expected_false_certificates"]:
        lines.append(f"Expected number of false certificates: at most {summary['expected_false_certificates']:.3g}.")
    if summary["surrogate"]:
        lines.append(f"The search was guided by a surrogate model, {summary['surrogate']}.")
    if calibration := manifest.get("calibration"):
        lines.append(
            "The threshold is {threshold:.3g}, with an equal error rate of {equal_error_rate:.1%} "
            "on {pairs:,} held-out pairs.".format(**calibration)
        )
    return lines


def as_text(table: Table, style: str = "simple", labels: int = 1) -> str:
    """The first `labels` columns are aligned left."""
    alignment = ["left" if column < labels else "right" for column in range(len(table[0]))]
    return tabulate(table[1:], table[0], style, disable_numparse=True, colalign=alignment if table[1:] else None)


def summary_text(summary: dict[str, Any], manifest: dict[str, Any], bound: str) -> str:
    warnings = [f"Warning: {warning}" for warning in summary["warnings"]]
    shown = [summary_table(summary, bound), *([detector_table(summary)] if summary["detectors"] else [])]
    return "\n\n".join([*map(as_text, shown), "\n".join(notes(summary, manifest) + warnings)])
