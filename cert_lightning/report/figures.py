"""The charts of a report."""

import math
from typing import Any

import numpy as np

from cert_lightning.metrics.definitions import DEFINITIONS
from cert_lightning.query.record import Record
from cert_lightning.report.drawing import Chart, line_style, logarithmic
from cert_lightning.report.runs import Run

PERPLEXITY = 15


def success_by_queries(runs: dict[str, Run]) -> Chart:
    chart = Chart("Success against queries", "The share of attacked inputs whose attack had ended in success.")
    longest = max(record.queries for run in runs.values() for record in run.attacked)
    with chart.drawing(3.2 + 0.17 * math.ceil(len(runs) / 3)) as figure:
        axes = figure.subplots()
        for index, run in enumerate(runs.values()):
            costs = sorted(record.queries for record in run.successes)
            rates = 100 * np.arange(len(costs) + 1) / len(run.attacked)
            width = 2.4 if run.certifies else 1.2
            axes.step([1, *costs, longest + 1], [*rates, rates[-1]], where="post", lw=width, **line_style(index))
        logarithmic(axes.xaxis)
        axes.set(xlabel="Queries", ylabel="Success, %", ylim=(-2, 102))
        _legend(figure, axes.lines, list(runs))
    return chart


def distances(runs: dict[str, Run]) -> Chart:
    chart = Chart("Distances", "Of the examples, noise included, and of the certified centres.")
    rows = {}
    for name, run in runs.items():
        label = name if len(runs) > 1 else "Example"
        rows[label] = DEFINITIONS["l2_distance"].values(run.records)
        if run.certifies:
            rows[f"{name} (centre)" if len(runs) > 1 else "Centre"] = DEFINITIONS["center_distance"].values(run.records)
    with chart.drawing(max(3.2, 0.8 + 0.16 * len(rows))) as figure:
        axes: Any = figure.subplots()
        style = {"medianprops": {"color": "C0", "linewidth": 2}, "flierprops": {"markersize": 2}}
        axes.boxplot(list(rows.values()), orientation="horizontal", tick_labels=list(rows), widths=0.6, **style)
        axes.invert_yaxis()
        axes.set(xlabel="l2 distance from the input", xlim=(0, None))
    return chart


def certified_by_distance(runs: dict[str, Run]) -> Chart:
    chart = Chart(
        "Certified rate against distance", "The share of attacked inputs with a centre at most this far away."
    )
    with chart.drawing(3.2 + 0.17 * math.ceil(len(runs) / 3)) as figure:
        axes = figure.subplots()
        for index, run in enumerate(runs.values()):
            reached, rates = run.summary["certified_rate_by_distance"].values()
            axes.step([0, *reached], 100 * np.array([0, *rates]), where="post", **line_style(index))
        axes.set(xlabel="l2 distance of the centre", ylabel="Certified, %", ylim=(-2, 102))
        _legend(figure, axes.lines, list(runs))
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
