"""A training run: it resumes by itself, and ends by exporting its best weights."""

from contextlib import ExitStack
from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint

from cert_lightning.data import Data
from cert_lightning.folders.run import RunFolder
from cert_lightning.loggers import tracking
from cert_lightning.models import load
from cert_lightning.training import Learner

RECIPE_TRAINER_KEYS = ("max_epochs", "max_steps", "precision", "accumulate_grad_batches", "gradient_clip_val")


def checkpointing(learner: Learner, folder: RunFolder) -> list[pl.Callback]:
    """best.ckpt by the learner's validation metric, and last.ckpt after every epoch."""
    monitor = f"val/{learner.monitor}"
    return [
        ModelCheckpoint(folder.path, "best", monitor, mode=learner.mode, enable_version_counter=False),
        ModelCheckpoint(folder.path, "last", save_on_train_epoch_end=True, enable_version_counter=False),
    ]


def fit(trainer: pl.Trainer, learner: Learner, data: Data, folder: RunFolder) -> Path:
    data.serve(learner.network.domain)
    learner.recipe = folder.settings | {
        f"trainer.{key}": folder.config["trainer"].get(key) for key in RECIPE_TRAINER_KEYS
    }
    best, last = folder.path / "best.ckpt", folder.path / "last.ckpt"
    with ExitStack() as stack:
        if trainer.is_global_zero:
            stack.enter_context(folder.claim())
            stack.enter_context(tracking.tracked(trainer.loggers, folder))
        if last.exists():
            load(last)  # a damaged file gets a clear error here, where Lightning's would be a traceback
        trainer.fit(learner, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
        if trainer.is_global_zero:
            if best.exists():
                learner.network = load(best)
            learner.export(folder.path)
            tracking.log_weights(trainer.loggers, folder.path)
    return folder.path / "model.safetensors"
