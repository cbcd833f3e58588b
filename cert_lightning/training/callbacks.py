"""What makes a fit safe to stop: its checkpoints, and random draws that depend only on their place in the run."""

import math
import os
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint

from cert_lightning.core.errors import IncompleteError, require
from cert_lightning.data.repeatable import reseed, seed_for
from cert_lightning.training.signals import Signals, requeue, requeue_signal

SECONDS_BETWEEN_SAVES = 300  # within an epoch
STEPS_BETWEEN_CHECKS = 50  # of the loss: reading it makes the processor wait for the device


class Reseeding(pl.Callback):
    """Each process draws its own noise, and every validation draws the same."""

    def on_train_epoch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        reseed(seed_for("epoch", trainer.current_epoch, trainer.global_rank))

    def on_train_batch_start(self, trainer: pl.Trainer, _: Any, batch: Any, batch_idx: int) -> None:
        reseed(seed_for("step", trainer.current_epoch, batch_idx, trainer.global_rank))

    def on_validation_start(self, trainer: pl.Trainer, *_: Any) -> None:
        reseed(seed_for("validation", trainer.global_rank))


class Checkpoints(Checkpoint):
    """best.ckpt by a validation metric, and last.ckpt after each epoch, every few minutes, and on a signal."""

    def __init__(self, folder: Path, monitor: str, mode: str) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.monitor, self.sign = monitor, 1 if mode == "max" else -1
        self.score = -self.sign * math.inf
        self.signals, self.saved_at = Signals(), time.monotonic()
        self.is_finite: Any = True
        self.has_stopped = False  # early, as the recipe asks

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best_model_score": self.score, "has_stopped": self.has_stopped}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.has_stopped = state_dict["has_stopped"]

    def on_fit_start(self, *_: Any) -> None:
        """The score to beat is read from best.ckpt itself, wherever it has moved and whatever became of last.ckpt."""
        if self.best.exists():
            states = torch.load(self.best, "cpu", weights_only=True, mmap=True)["callbacks"].values()
            scores = [state.get("best_model_score") for state in states if state.get("monitor") == self.monitor]
            self.score = float([score for score in scores if score is not None][-1])

    def on_sanity_check_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self.signals.listen(trainer)

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self.signals.listen(trainer)
        trainer.should_stop = self.has_stopped

    def on_train_batch_start(self, trainer: pl.Trainer, _: Any, batch: Any, batch_idx: int) -> None:
        """Here all earlier steps are complete. At an epoch's two ends, the checkpoint of the whole epoch serves."""
        if batch_idx == 0 or trainer.is_last_batch or batch_idx % trainer.accumulate_grad_batches:
            return
        is_due = time.monotonic() - self.saved_at > SECONDS_BETWEEN_SAVES
        if _anywhere(trainer, is_due or self.signals.received):
            self._save_last(trainer)

    def on_train_batch_end(self, trainer: pl.Trainer, _: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.is_finite = outputs["loss"].isfinite() & self.is_finite
        if (batch_idx + 1) % STEPS_BETWEEN_CHECKS == 0:
            self._require_finite(trainer)
        is_last_epoch = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        if is_last_epoch or trainer.global_step == trainer.max_steps:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1  # the final weights are always validated

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if not trainer.sanity_checking:
            score = float(trainer.callback_metrics[self.monitor])
            if _anywhere(trainer, self.sign * score >= self.sign * self.score):
                self.score = score
                self._save(trainer, self.best)

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        trainer.callback_metrics  # noqa: B018 (it gathers them, as the first process's progress bar already has)
        self.has_stopped = trainer.should_stop and trainer.fit_loop._can_stop_early
        self._save_last(trainer)

    def _save_last(self, trainer: pl.Trainer) -> None:
        self._save(trainer, self.last)
        self.saved_at = time.monotonic()
        if not self.has_stopped and _anywhere(trainer, self.signals.received):
            if _anywhere(trainer, requeue_signal(trainer) in self.signals.received):
                requeue(trainer)
            raise IncompleteError(f"stopped after step {trainer.global_step:,}: the same command resumes the fit")

    def _save(self, trainer: pl.Trainer, path: Path) -> None:
        """Lightning copies a checkpoint in from the temporary folder, which a kill could cut short."""
        self._require_finite(trainer)
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        partial = path.with_name(f".{path.name}.partial")
        trainer.save_checkpoint(partial, weights_only=False)
        if trainer.is_global_zero:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)

    def _require_finite(self, trainer: pl.Trainer) -> None:
        weights = torch.stack([value.isfinite().all() for value in trainer.lightning_module.parameters()])
        require(
            not _anywhere(trainer, not (weights.all() & self.is_finite)),
            f"the loss or the weights are not finite by step {trainer.global_step}: lower the learning rate",
        )


def _anywhere(trainer: pl.Trainer, condition: object) -> bool:
    """Whether it holds in any process, so that all act alike."""
    return trainer.strategy.reduce_boolean_decision(bool(condition), all=False)
