"""A run's summary as rows of text, for the terminal and the page."""

from typing import Any

SHARES = {
    "clean_accuracy": "Clean accuracy",
    "accuracy_under_attack": "Accuracy under attack, checked example",
    "accuracy_under_unchecked_sample": "Accuracy under attack, one unchecked sample",
    "success_rate": "Success rate",
    "certified_rate": "Certified rate",
}
SPREADS = {
    "center_distance": "Centre distance",
    "sample_distance": "Sample distance",
    "queries": "Queries",
    "rpqs": "Randomized parallel queries",
}
HEADER = ("Metric", "Mean", "95% interval", "Median", "Inputs")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def summary_rows(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    """A row for each metric that has inputs behind it."""
    rows: list[tuple[str, ...]] = []
    for name, title in (SHARES | SPREADS).items():
        detail, show = summary["details"][name], percent if name in SHARES else number
        if detail["count"]:
            interval = "-" if detail["low"] is None else f"{show(detail['low'])} to {show(detail['high'])}"
            rows.append((title, show(detail["value"]), interval, number(detail.get("median")), str(detail["count"])))
    return rows


def notes(summary: dict[str, Any]) -> list[str]:
    statuses = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in summary["statuses"].items())
    lines = [
        f"Inputs: {statuses or 'none finished'}.",
        f"Queries: {summary['total_queries']:,} by the attack, and {summary['total_overhead']:,} to check it.",
    ]
    if summary["expected_false_certificates"]:
        lines.append(f"Expected number of false certificates: at most {summary['expected_false_certificates']:.3g}.")
    if summary["surrogate"]:
        lines.append(f"The search was guided by a surrogate model, {summary['surrogate']}.")
    return lines + [f"Warning: {warning}" for warning in summary["warnings"]]


def summary_text(summary: dict[str, Any]) -> str:
    rows = [HEADER, *summary_rows(summary)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:], "", *notes(summary)])
