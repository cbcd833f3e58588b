"""Finds the command before anything heavy is imported, and turns a user's mistake into one line."""

import importlib
import sys
import warnings
from typing import Any

from cert_lightning.cli.help import BRIEF, brief_help
from cert_lightning.core.errors import AuditWarning, Exit, IncompleteError, UsageError

COMMANDS = {
    "attack": ("lightning", "Attack a model, and write records, certificates and a report"),
    "sweep": ("sweeps", "Run a grid of attacks, defenses and models, and compare them"),
    "tradeoff": ("tradeoff", "Measure detectors' catches against their false positives"),
    "sample": ("certificates", "Write examples from a certificate, with no model and no query"),
    "verify": ("certificates", "Check a certificate against a model, on fresh samples"),
    "report": ("reports", "Write tables and a page for one or many runs"),
    "fit": ("lightning", "Train a classifier, a denoiser, a detector, a speaker encoder or a target's copy"),
    "test": ("lightning", "Measure trained weights on the test inputs"),
    "dashboard": ("sweeps", "Publish the dashboard to a W&B project"),
}
USAGE = "usage: cert-lightning COMMAND [--help] ...\n\n" + "\n".join(
    f"  {name:11}{summary}" for name, (_, summary) in COMMANDS.items()
)
_show_warning = warnings.showwarning


def main(arguments: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return 0
    if "" not in sys.path:
        sys.path.append("")  # the console script, unlike python -m, does not look in the current folder
    warnings.showwarning = _show_in_one_line
    try:
        if command not in COMMANDS:
            raise UsageError(f"unknown command {command!r}: choose from {', '.join(COMMANDS)}")
        if command in BRIEF and {"-h", "--help"} & set(rest):
            print(brief_help(command, COMMANDS[command][1]))
            return 0
        rest = ["--help" if argument == "--help-all" else argument for argument in rest]
        module = importlib.import_module(f"cert_lightning.cli.{COMMANDS[command][0]}")
        return getattr(module, command)(rest) or 0
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.INCOMPLETE if isinstance(error, IncompleteError) else Exit.MISTAKE


def _show_in_one_line(message: Warning | str, category: type[Warning], *place: Any, **others: Any) -> None:
    if category is AuditWarning:
        print(f"warning: {message}", file=sys.stderr)
    else:
        _show_warning(message, category, *place, **others)


if __name__ == "__main__":
    sys.exit(main())
