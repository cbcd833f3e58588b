"""`report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cert_lightning.core.errors import Exit
from cert_lightning.metrics.verdict import check_requirement
from cert_lightning.report.comparison import comparison
from cert_lightning.report.groups import group
from cert_lightning.report.owner import verdict_sentence
from cert_lightning.report.publishing import write_report
from cert_lightning.report.runs import Study
from cert_lightning.report.tables import as_text, summary_text


def report(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("cert-lightning report")
    parser.add_argument("run_dirs", nargs="+", type=Path, help="Folders of attacks or sweeps, finished or not.")
    parser.add_argument("--out", type=Path, help="By default the folder itself, or runs/report for several.")
    parser.add_argument("--require", type=float, help="The accuracy under attack that each run must keep.")
    options = parser.parse_args(arguments)
    status = publish(options.run_dirs, options.out, options.require)
    return Exit.DONE if options.require is None else status


def publish(folders: Sequence[Path], out: Path | None = None, required: float | None = None) -> int:
    """Write the report, and return the exit status of the runs that it covers."""
    study = Study.read(folders, required)
    for run in study.runs if required is not None else []:
        check_requirement(required or 0, run.threat.epsilon, run.threat.budget)
    in_place = out is None and len(folders) == 1
    out = folders[0] if in_place else out or Path("runs/report")
    if len(study.runs) == 1:
        (run,) = study.runs
        print(f"\n{summary_text(run.summary, run.manifest, run.threat.bound)}\n\n{verdict_sentence(run)}", flush=True)
    else:
        for each in group(study.runs):
            print(f"\n{each.threat}\n{as_text(comparison(each, intervals=False))}", flush=True)
        for run in study.runs if required is not None else []:
            print(f"{run.title}: {verdict_sentence(run)}")
    write_report(study, out, in_place)
    print(f"\nReport: {out / 'report.html'}")
    if required is None:
        return Exit.INCOMPLETE if any(run.summary["undecided"] for run in study.runs) else Exit.DONE
    results = {run.summary["verdict"]["result"] for run in study.runs}
    if "fail" in results:
        return Exit.REFUTED
    return Exit.INCOMPLETE if "inconclusive" in results or study.absent else Exit.DONE
