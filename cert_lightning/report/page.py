"""report.html: one self-contained page, with no script."""

from pathlib import Path
from typing import Any

import jinja2

from cert_lightning.core.files import write_atomically
from cert_lightning.report import comparison, figures, paper, tables
from cert_lightning.report.drawing import Chart
from cert_lightning.report.findings import findings
from cert_lightning.report.gallery import Gallery
from cert_lightning.report.runs import Run, Study

LISTED_INPUTS = 1000
KNOWN_NOISES = ("Gaussian", "Laplace", "Cauchy", "HyperbolicSecant", "GeneralizedNormal")


def write_page(study: Study, path: Path) -> None:
    gallery, groups = Gallery(study.runs), study.groups
    render(
        "page.html",
        path,
        title=study.title,
        study=study,
        findings={name: findings(runs) for name, runs in groups.items()},
        charts={name: _group_charts(runs) for name, runs in groups.items()},
        certificate_charts=_certificate_charts(study.runs, gallery),
        gallery=gallery,
        same_inputs=len({tuple(run.manifest["ids"]) for run in study.runs}) == 1,
        listed=LISTED_INPUTS,
        comparison=comparison,
        paper=paper,
    )


def render(template: str, path: Path, **context: Any) -> None:
    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"number": tables.number, "percent": tables.percent, "paper": paper.printed_figures}
    write_atomically(path, environment.get_template(template).render(tables=tables, **context))


def _group_charts(runs: dict[str, Run]) -> list[Chart]:
    started = {name: run for name, run in runs.items() if run.attacked}
    successful = {name: run for name, run in runs.items() if run.summary["l2_distance"] is not None}
    certified = {name: run for name, run in successful.items() if run.certifies and run.successes}
    kinds = {
        figures.success_by_queries: started,
        figures.distances: successful,
        figures.certified_by_distance: certified,
    }
    return [draw(chosen) for draw, chosen in kinds.items() if chosen]


def _certificate_charts(runs: list[Run], gallery: Gallery) -> list[Chart]:
    records = [record for run in runs for record in run.records]
    measured = [record for record in records if None not in (record.lower_bound, record.success_frequency)]
    noises = list(dict.fromkeys(run.noise for run in runs if run.noise and run.noise[0] in KNOWN_NOISES))
    kinds: dict[Any, Any] = {
        figures.bounds_against_measurements: measured,
        figures.sample_maps: gallery.sampled(),
        figures.noise_densities: noises,
    }
    return [draw(chosen) for draw, chosen in kinds.items() if chosen]
