"""`report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cert_lightning.core.errors import Exit
from cert_lightning.report.comparison import comparison
from cert_lightning.report.publishing import write_report
from cert_lightning.report.runs import Study
from cert_lightning.report.tables import as_text, summary_text


def report(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("cert-lightning report")
    parser.add_argument("run_dirs", nargs="+", type=Path, help="Folders of attacks or sweeps, finished or not.")
    parser.add_argument("--out", type=Path, help="By default the folder itself, or runs/report for several.")
    options = parser.parse_args(arguments)
    publish(options.run_dirs, options.out)


def publish(folders: Sequence[Path], out: Path | None = None) -> int:
    """Write the report, and return the exit status of the runs that it covers."""
    study = Study.read(folders)
    in_place = out is None and len(folders) == 1
    out = folders[0] if in_place else out or Path("runs/report")
    if len(study.runs) == 1:
        print(f"\n{summary_text(study.runs[0].summary, study.runs[0].manifest)}", flush=True)
    else:
        print(f"\n{as_text(comparison({run.title: run for run in study.runs}, intervals=False))}", flush=True)
    write_report(study, out, in_place)
    print(f"\nReport: {out / 'report.html'}")
    return Exit.INCOMPLETE if any(run.summary["undecided"] for run in study.runs) else Exit.DONE
