"""The figures and the page of `tradeoff`."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from cert_lightning.core.files import write_atomically
from cert_lightning.report.drawing import Chart, line_style, logarithmic
from cert_lightning.report.page import render
from cert_lightning.report.tables import Table, number, percent

Results = dict[str, Any]
WIDE = 10.8


def write_tradeoff(results: Results, folder: Path) -> None:
    drawers = {"attack": _attack, "curves": _curves, "ratios": _ratios, "gradients": _gradients, "examples": _examples}
    charts = {name: chart for name, draw in drawers.items() if (chart := draw(results))}
    for name, chart in charts.items():
        write_atomically(folder / "figures" / f"{name}.svg", chart.svg)
    context = {"rate": results["false_positive_rate"], "table": attack_table(results), "charts": charts.values()}
    render("tradeoff.html", folder / "report.html", title="What detectors catch", **context)


def attack_table(results: Results) -> Table:
    """For each detector and sigma, the attacks with any flag, and the share of their queries that were flagged."""
    attacks = _attacks(results)
    table: Table = [("", "False positives", *(f"sigma {attack['sigma']:g}" for attack in attacks))]
    for name, detector in results["detectors"].items():
        found = [attack["summary"]["detectors"][name] for attack in attacks]
        benign = detector["false_positive_rate"]
        cells = [f"{each['detection_rate']['value'] or 0:.0%} / {_flagged_queries(each):.1%}" for each in found]
        table.append((name, f"{percent(benign['value'])} of {benign['count']:,}", *cells))
    rows = [("Certified", "certified_rate", percent), ("Example", "sample_distance", number)]
    for title, key, show in [*rows, ("Centre", "center_distance", number), ("Queries", "queries", number)]:
        table.append((title, "", *(show(attack["summary"][key]) for attack in attacks)))
    return table


def _attacks(results: Results) -> list[Results]:
    return sorted((part for name, part in results.items() if name.startswith("sigma")), key=lambda part: part["sigma"])


def _flagged_queries(found: Results) -> float:
    """Over all attacks, flagged or not."""
    return float((found["detection_rate"]["value"] or 0) * (found["detection_coverage"]["value"] or 0))


def _attack(results: Results) -> Chart | None:
    if not (attacks := _attacks(results)):
        return None
    caption = "Grey: what the false positives alone would give a benign user who made as many queries."
    chart, sigmas = Chart("The certifiable attack against its noise", caption), [attack["sigma"] for attack in attacks]
    with chart.drawing(3.5, WIDE) as figure:
        runs, queries, distances = figure.subplots(1, 3)
        for index, name in enumerate(results["detectors"]):
            found = [attack["summary"]["detectors"][name] for attack in attacks]
            style = {"marker": "o", "markersize": 7 - index % 6, **line_style(index)}
            runs.plot(sigmas, [100 * (each["detection_rate"]["value"] or 0) for each in found], label=name, **style)
            queries.plot(sigmas, [100 * _flagged_queries(each) for each in found], **style)
        rate = results["false_positive_rate"]
        runs.plot(
            sigmas, [100 - 100 * (1 - rate) ** (each["summary"]["queries"] or 0) for each in attacks], color="grey"
        )
        figure.legend(loc="outside lower center", ncols=6)
        for title, key, style_ in (("Example", "sample_distance", "k-o"), ("Centre", "center_distance", "k--o")):
            distances.plot(sigmas, np.array([each["summary"][key] for each in attacks], float), style_, label=title)
        distances.legend()
        for axes, label in ((runs, "Attacks flagged, %"), (queries, "Queries flagged, %"), (distances, "l2 distance")):
            logarithmic(axes.xaxis)
            axes.set(xlabel="sigma", ylabel=label)
            axes.set_xticks(sigmas, [f"{sigma:g}" for sigma in sigmas], rotation=45)
    return chart


def _panels(figure: Any, names: list[str]) -> list[Any]:
    columns = min(3, len(names))
    return [
        figure.add_subplot(math.ceil(len(names) / 3), columns, index, title=name) for index, name in enumerate(names, 1)
    ]


def _height(panels: int) -> float:
    return 0.5 + 2.6 * math.ceil(panels / 3)


def _plot_curve(axes: Any, curve: Results, label: str, index: int) -> None:
    points = 100 * np.array([curve["false_positives"], curve["detection"]])
    axes.step(*points, where="post", label=label, **line_style(index))
    axes.set(xlabel="False positives, %", ylabel="Detection, %", ylim=(-2, 102))


def _curves(results: Results) -> Chart:
    caption = "Of one copy of an image with noise of deviation beta, sent after the image, over all thresholds."
    chart, detectors = Chart("Detection against false positives", caption), results["detectors"]
    with chart.drawing(_height(len(detectors)), WIDE) as figure:
        for axes, detector in zip(_panels(figure, list(detectors)), detectors.values(), strict=True):
            for index, (beta, curve) in enumerate(detector["curves"].items()):
                _plot_curve(axes, curve, f"beta {beta}", index)
            logarithmic(axes.xaxis)
            axes.set_xlim(50 / detector["false_positive_rate"]["count"], 100)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=8)
    return chart


def _ratios(results: Results) -> Chart | None:
    ratios = {name: detector["ratios"] for name, detector in results["detectors"].items() if detector["ratios"]}
    if not ratios:
        return None
    caption = "For copies with noise of deviation 0.01. The least and greatest are the empirical Lipschitz constants."
    chart = Chart("Feature distance over input distance", caption)
    with chart.drawing(_height(len(ratios)), WIDE) as figure:
        titles = [f"{name}: {number(min(values))} to {number(max(values))}" for name, values in ratios.items()]
        for axes, values in zip(_panels(figure, titles), ratios.values(), strict=True):
            axes.hist(values, 40)
            axes.set(xlabel="Ratio", ylabel="Images")
    return chart


def _gradients(results: Results) -> Chart | None:
    if not (gains := results["gradients"]):
        return None
    chart = Chart(
        "What wider probes cost the attacker", "One step along a gradient from 100 queries, with 95% intervals."
    )
    with chart.drawing(3, WIDE) as figure:
        axes, betas = figure.subplots(), [float(beta) for beta in gains]
        mean, low, high = (np.array([gain[key] for gain in gains.values()], float) for key in ("value", "low", "high"))
        axes.plot(betas, mean, "-o")
        axes.fill_between(betas, low, high, alpha=0.2)
        logarithmic(axes.xaxis)
        axes.set(xlabel="beta", ylabel="Gain in cross-entropy", xticks=betas)
    return chart


def _examples(results: Results) -> Chart | None:
    sources = {"Carlini-Wagner": results["white box"]}
    sources |= {f"sigma {attack['sigma']:g}": attack["examples"] for attack in _attacks(results)}
    if not (names := list(dict.fromkeys(name for found in sources.values() for name in found))):
        return None
    chart = Chart("Telling final examples from benign images", "Each legend gives the areas under the curves.")
    with chart.drawing(1 + _height(len(names)), WIDE) as figure:
        for axes, name in zip(_panels(figure, names), names, strict=True):
            for index, (source, found) in enumerate(sources.items()):
                if name in found:
                    _plot_curve(axes, found[name], f"{source}: {found[name]['area']:.2f}", index)
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return chart
