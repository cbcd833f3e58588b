"""The charts of a report."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cert_lightning.metrics import curves
from cert_lightning.query.record import Record
from cert_lightning.report.drawing import Chart, line_style, logarithmic
from cert_lightning.report.groups import Group, Row
from cert_lightning.report.runs import Run

PERPLEXITY = 15


def accuracy_by_queries(group: Group) -> Chart:
    chart = Chart("Accuracy against queries", "What is left after so many queries an input, within the bound.")
    with _accuracy_axes(chart, group.attacks, curves.accuracy_by_queries, group.threat.budget) as axes:
        logarithmic(axes.xaxis)
        axes.set(xlabel="Queries", xlim=(1, group.threat.budget))
    return chart


def accuracy_by_radius(group: Group) -> Chart:
    threat = group.threat
    distances = [place for row in group.rows for place, _ in curves.accuracy_by_radius(row.records)[1:]]
    reached = 1.1 * float(np.quantile(distances or [1], 0.95))
    end = min(max(reached, 1.1 * threat.epsilon), 3 * threat.epsilon) if threat.epsilon else reached
    stops = " The attack stops at its first success within the bound, the dotted line." * bool(threat.epsilon)
    chart = Chart("Accuracy against radius", f"At most this is left if changes may be so large.{stops}")
    with _accuracy_axes(chart, group.rows, curves.accuracy_by_radius, end) as axes:
        axes.set(xlabel="Changed pixels" if threat.norm == "l0" else f"Radius in {threat.norm}", xlim=(0, end))
        if threat.epsilon:
            axes.axvline(threat.epsilon, color="grey", linestyle=":")
        if threat.bound.endswith("/255"):
            axes.set_xticks(axes.xaxis.get_major_locator().tick_values(0, 255 * end)[:-1] / 255)
            axes.xaxis.set_major_formatter(lambda radius, _: f"{255 * radius:.3g}/255")
    return chart


@contextmanager
def _accuracy_axes(chart: Chart, rows: list[Row], curve: Callable[[Any], curves.Curve], end: float) -> Iterator[Any]:
    """Each row keeps its colour from one chart to the next, since the attacks come first in both."""
    with chart.drawing(3.2 + 0.17 * math.ceil(len(rows) / 3)) as figure:
        axes = figure.subplots()
        for index, row in enumerate(rows):
            places, accuracies = zip(*curve(row.records) or [(0, math.nan)], strict=True)
            style: Any = line_style(index) | ({"color": "black", "linewidth": 0.8} if row.kind == "worst case" else {})
            axes.step(
                [max(place, 1e-9) for place in (*places, max(end, *places))],
                100 * np.array([*accuracies, accuracies[-1]]),
                where="post",
                **style,
            )
        axes.set(ylabel="Accuracy, %", ylim=(-2, 102))
        _legend(figure, list(axes.lines), [row.name for row in rows])
        yield axes


def certified_by_distance(run: Run) -> Chart:
    caption = "The share of attacked inputs with a centre at most this far away."
    chart, (reached, rates) = (
        Chart("Certified rate against distance", caption),
        run.summary["certified_rate_by_distance"].values(),
    )
    with chart.drawing() as figure:
        axes = figure.subplots()
        axes.step([0, *reached], 100 * np.array([0, *rates]), where="post")
        axes.set(xlabel="l2 distance of the centre", ylabel="Certified, %", ylim=(-2, 102))
    return chart


def bounds_against_measurements(records: list[Record]) -> Chart:
    caption = (
        "A point for each certificate. It should lie above the line, but for the luck of the referee's few samples."
    )
    chart = Chart("Certified bound against measured success", caption)
    with chart.drawing() as figure:
        axes = figure.subplots()
        points = 100 * np.array([(record.lower_bound, record.success_frequency) for record in records])
        axes.plot([0, 100], [0, 100], color="grey", linewidth=1)
        axes.plot(*points.T, "o", markersize=3, alpha=0.5)
        axes.set(xlabel="Proven success, %", ylabel="Measured on fresh samples, %")
    return chart


def noise_densities(noises: list[tuple[str, float, float | None]]) -> Chart:
    chart = Chart("Noise", "The density of what is added to each value of a sample.")
    values = np.linspace(-4, 4, 401) * max(width for _, width, _ in noises)
    with chart.drawing() as figure:
        axes = figure.subplots()
        for index, (family, width, beta) in enumerate(noises):
            label = f"{family} {width:.3g}" + (f", beta {beta:g}" if beta else "")
            axes.plot(values, density(family, width, beta, values), label=label, **line_style(index))
        axes.set(xlabel="Value", ylabel="Density")
        axes.legend()
    return chart


def density(family: str, width: float, beta: float | None, values: Any) -> Any:
    from scipy import stats

    if family == "Cauchy":
        return stats.cauchy.pdf(values, scale=width)
    shape = {"Gaussian": 2, "Laplace": 1}.get(family, beta)
    law = stats.gennorm(shape) if shape else stats.hypsecant()
    return law.pdf(values * law.std() / width) * law.std() / width


def sample_maps(records: dict[str, Record]) -> Chart:
    from sklearn.manifold import TSNE

    caption = "A t-SNE map of the model's scores for fresh samples of a certificate. Red ones fooled it."
    chart, rows = Chart("Samples and the boundary", caption), math.ceil(len(records) / 2)
    with chart.drawing(2.1 * rows + 0.3) as figure:
        for index, (name, record) in enumerate(records.items(), 1):
            scores, fooled = np.asarray(record.sample_scores), np.asarray(record.sample_successes)
            embedding = TSNE(perplexity=PERPLEXITY, init="random", max_iter=400, random_state=0, method="exact")
            axes = figure.add_subplot(rows, min(2, len(records)), index, xticks=[], yticks=[])
            across, up = embedding.fit_transform(scores).T
            axes.scatter(across, up, 8, np.where(fooled, "C3", "C0"))
            axes.set_title(f"{name[:40]}\nproven {record.lower_bound:.0%}, measured {fooled.mean():.0%}", fontsize=8)
    return chart


def _legend(figure: Any, lines: Any, names: list[str]) -> None:
    if len(names) > 1:
        columns = 3 if max(map(len, names)) < 22 else 2
        figure.legend(lines, names, loc="outside lower center", ncols=columns, fontsize=8)
