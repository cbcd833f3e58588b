"""report.html: one self-contained page, with no script."""

from pathlib import Path
from typing import Any

import jinja2

from cert_lightning.core.files import write_atomically
from cert_lightning.metrics.curves import accuracy_by_radius
from cert_lightning.report import comparison, figures, findings, owner, paper, tables
from cert_lightning.report.drawing import Chart
from cert_lightning.report.gallery import Gallery
from cert_lightning.report.groups import Group
from cert_lightning.report.runs import Run, Study

LISTED_INPUTS = 1000
LEAST_FOR_A_CHART = 10  # inputs
KNOWN_NOISES = ("Gaussian", "Laplace", "Cauchy", "HyperbolicSecant", "GeneralizedNormal")


def write_page(study: Study, groups: list[Group], path: Path) -> None:
    gallery = Gallery(study.runs)
    render(
        "run.html" if len(study.runs) == 1 else "study.html",
        path,
        title=study.title,
        study=study,
        groups=groups,
        curves=[_curves(group) for group in groups],
        certificate_charts=_certificate_charts(study.runs, gallery),
        gallery=gallery,
        listed=LISTED_INPUTS,
        comparison=comparison,
        findings=findings,
        owner=owner,
        paper=paper,
    )


def render(template: str, path: Path, **context: Any) -> None:
    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"number": tables.number, "percent": tables.percent}
    write_atomically(path, environment.get_template(template).render(tables=tables, **context))


def _curves(group: Group) -> list[Chart]:
    if sum(record.attacked for record in group.attacks[0].seeds[0]) < LEAST_FOR_A_CHART:
        return []
    # An attack that stays at its radius says nothing about any other.
    radii = {f"{place:.1e}" for place, _ in accuracy_by_radius(group.worst.records)}
    kinds = {figures.accuracy_by_queries: group.threat.epsilon is not None, figures.accuracy_by_radius: len(radii) > 4}
    return [draw(group) for draw, says_something in kinds.items() if says_something]


def _certificate_charts(runs: list[Run], gallery: Gallery) -> list[Chart]:
    records = [record for run in runs for record in run.records if record.lower_bound is not None]
    measured = [record for record in records if record.success_frequency is not None]
    noises = list(dict.fromkeys(run.noise for run in runs if run.noise and run.noise[0] in KNOWN_NOISES))
    has_many = len(records) >= LEAST_FOR_A_CHART
    kinds: dict[Any, Any] = {
        figures.certified_by_distance: has_many and len(runs) == 1 and runs[0].threat.epsilon is None and runs[0],
        figures.bounds_against_measurements: has_many and measured,
        figures.sample_maps: gallery.sampled(),
        figures.noise_densities: records and noises,
    }
    return [draw(chosen) for draw, chosen in kinds.items() if chosen]
