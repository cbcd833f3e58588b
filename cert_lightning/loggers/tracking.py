"""What Lightning's loggers are told. W&B also gets a table, curves and artifacts."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from pytorch_lightning.loggers import Logger, WandbLogger

from cert_lightning.core.errors import UsageError, first_line
from cert_lightning.core.files import safe_name, write_atomically
from cert_lightning.domains.media import SAMPLE_RATE, is_sound
from cert_lightning.folders.reading import read_record
from cert_lightning.folders.run import RunFolder
from cert_lightning.metrics.curves import CURVES
from cert_lightning.metrics.definitions import DEFINITIONS
from cert_lightning.query.record import Record

LIVE = ("success_rate", "certified_rate", "queries", "sample_distance", "center_distance")
ROWS_WITH_MEDIA = 100


def wandb_id(folder: Path) -> str:
    """The same at each start in one folder, so that a resumed run continues its own."""
    path = folder / ".wandb-id"
    if not path.exists():
        write_atomically(path, secrets.token_hex(8))
    return path.read_text()


@contextmanager
def tracked(loggers: Sequence[Logger], folder: RunFolder) -> Iterator[None]:
    """Log the settings, and close every logger at the end."""
    if any(isinstance(logger, WandbLogger) for logger in loggers):
        _stage_files_in(folder.path / "wandb")
    steps = folder.path / ".wandb-step"
    try:
        runs, failed = _wandb_runs(loggers), True
    except Exception as error:  # no account, no network or no such project
        raise UsageError(f"cannot start W&B: {first_line(error)}") from error
    try:
        for logger in loggers:
            logger.log_hyperparams(folder.settings)
        for run in runs if steps.exists() else []:  # offline, the client does not know how far the run had come
            run.log({}, step=max(run.step, int(steps.read_text())), commit=False)
        yield
        failed = False
    finally:
        for logger in loggers:
            logger.finalize("failed" if failed else "success")
        for run in runs:
            write_atomically(steps, str(run.step))
            run.finish(exit_code=int(failed))


def _stage_files_in(folder: Path) -> None:
    """The client reads these when its service starts, so a running one is ended first."""
    import wandb

    wandb.teardown()
    os.environ.update(dict.fromkeys(["WANDB_DATA_DIR", "WANDB_CACHE_DIR"], str(folder.resolve())))


class Progress:
    """Logs the means over the inputs that this process has finished since it started."""

    def __init__(self, loggers: Sequence[Logger], finished: int) -> None:
        self.loggers, self.finished = loggers, finished
        self.values: dict[str, list[float]] = {name: [] for name in LIVE}

    def log(self, record: Record) -> None:
        self.finished += 1
        for logger in self.loggers:
            for name, values in self.values.items():
                values.extend(DEFINITIONS[name].values([record]))
            means = {f"live/{name}": fmean(values) for name, values in self.values.items() if values}
            logger.log_metrics(means | {"live/inputs": self.finished}, self.finished)


def log_results(
    loggers: Sequence[Logger], folder: RunFolder, records: Sequence[Record], summary: dict[str, Any]
) -> None:
    """Inputs, examples and certificates, which hold the inputs, go to W&B only on request."""
    figures = {f"result/{name}": value for name, value in summary.items() if isinstance(value, float)}
    for logger in loggers:
        logger.log_metrics(figures, len(records))
    path, with_inputs = folder.path, bool(folder.config.get("upload_inputs"))
    for run in _wandb_runs(loggers):
        run.summary.update({f"verdict/{name}": value for name, value in summary["verdict"].items()})
        run.log({"inputs": _table(path, records, with_inputs), **_curves(records, summary)})
        _log_artifact(run, "results", path, [path / "results.csv", path / "summary.json"])
        if with_inputs:
            _log_artifact(run, "certificates", path, sorted(path.glob("certificates/[!.]*")))


def log_weights(loggers: Sequence[Logger], folder: Path) -> None:
    for run in _wandb_runs(loggers):
        _log_artifact(run, "model", folder, [folder / "model.safetensors", *sorted(folder.glob("*.ckpt"))])


def _wandb_runs(loggers: Sequence[Logger]) -> list[Any]:
    return [logger.experiment for logger in loggers if isinstance(logger, WandbLogger)]


def _log_artifact(run: Any, kind: str, folder: Path, files: list[Path]) -> None:
    import wandb

    artifact = wandb.Artifact(f"{kind}-{safe_name(run.id)}", kind)
    for file in files:  # with no copy outside the run folder
        artifact.add_file(str(file), file.relative_to(folder).as_posix(), skip_cache=True, policy="immutable")
    run.log_artifact(artifact)


def _table(folder: Path, records: Sequence[Record], with_inputs: bool) -> Any:
    import wandb

    def media(values: Any) -> Any:
        if values is None:
            return None
        if is_sound(values):
            return wandb.Audio(values, sample_rate=SAMPLE_RATE)
        return wandb.Image((values * 255).round().astype("uint8").transpose(1, 2, 0))

    rows = []
    for index, record in enumerate(records):
        shown = read_record(folder, record.id, "np") if with_inputs and index < ROWS_WITH_MEDIA else record
        rows.append([media(shown.clean), media(shown.adversarial), *record.row().values()])
    return wandb.Table(["input", "example", *records[0].row()], rows, allow_mixed_types=True)


def _curves(records: Sequence[Record], summary: dict[str, Any]) -> dict[str, Any]:
    import wandb

    by_distance = summary["certified_rate_by_distance"]
    points = {
        **{("accuracy", against): list(map(list, curve(records))) for against, curve in CURVES.items()},
        ("certified_rate", "distance"): [list(point) for point in zip(*by_distance.values(), strict=True)],
    }
    return {
        f"{y}_by_{x}": wandb.plot.line(wandb.Table([x, y], rows), x, y, title=f"{y} against {x}".replace("_", " "))
        for (y, x), rows in points.items()
        if rows
    }
