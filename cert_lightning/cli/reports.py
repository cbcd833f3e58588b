"""`report`."""

from pathlib import Path

from jsonargparse import ArgumentParser

from cert_lightning.cli.parsing import one_line_errors, parser_options
from cert_lightning.report.page import write_page
from cert_lightning.report.tables import summary_text
from cert_lightning.runs.summary import write_results


def report(arguments: list[str]) -> None:
    parser = ArgumentParser(**parser_options("report"))
    parser.add_argument("run_dir", help="An attack's run folder, finished or not.")
    with one_line_errors():
        options = parser.parse_args(arguments)
    publish(Path(options.run_dir))


def publish(folder: Path) -> None:
    summary = write_results(folder)
    print(f"\n{summary_text(summary)}\n\nReport: {write_page(folder, summary)}")
