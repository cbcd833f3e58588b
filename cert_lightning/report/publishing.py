"""Writes a study's tables and its page."""

from pathlib import Path

from cert_lightning.core.errors import require
from cert_lightning.core.files import write_atomically
from cert_lightning.folders.results import write_results
from cert_lightning.report.comparison import write_tables
from cert_lightning.report.groups import group
from cert_lightning.report.runs import Study

FILES = ("table.md", "table.tex", "table.csv", "curves.csv", "report.html")


def write_report(study: Study, out: Path, in_place: bool) -> None:
    """A folder that is not the study's own keeps any files of these names that are not a report's."""
    if in_place:
        for run in study.runs:
            write_results(run.folder, run.records, run.summary)
    else:
        for name in () if (out / ".report").exists() else FILES:
            require(not (out / name).exists(), f"{out / name} exists, and is not a report's: choose another --out")
        write_atomically(out / ".report", "")
    write_tables(groups := group(study.runs), out)
    from cert_lightning.report.page import write_page  # after the tables, since matplotlib is slow to import

    write_page(study, groups, out / "report.html")
