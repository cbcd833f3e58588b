"""Signals that ask a run to stop, and SLURM's that asks for it to be queued again."""

import os
import signal
import subprocess

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import SLURMEnvironment


def requeue_signal(trainer: pl.Trainer) -> int | None:
    cluster = trainer._accelerator_connector.cluster_environment
    return cluster.requeue_signal if isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue else None


def requeue(trainer: pl.Trainer) -> None:
    """Lightning's own handler would first save a checkpoint, in the middle of a step."""
    if trainer.is_global_zero:
        array, task = (os.environ.get(f"SLURM_ARRAY_{part}_ID") for part in ("JOB", "TASK"))
        subprocess.run(["scontrol", "requeue", f"{array}_{task}" if array else os.environ["SLURM_JOB_ID"]], check=False)


class Signals:
    """Notes them, so that a fit can stop between two steps. Lightning puts the old handlers back at its end."""

    def __init__(self) -> None:
        self.received: set[int] = set()

    def listen(self, trainer: pl.Trainer) -> None:
        for number in filter(None, [signal.SIGINT, signal.SIGTERM, requeue_signal(trainer)]):
            signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        self.received.add(number)
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)  # a second Ctrl-C does not wait
