"""A training run: it resumes by itself, and ends by exporting its best weights."""

from contextlib import nullcontext
from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint

from cert_lightning.data import ImageData
from cert_lightning.models import load
from cert_lightning.runs.folder import RunFolder
from cert_lightning.training import Learner

RECIPE_TRAINER_KEYS = ("max_epochs", "max_steps", "precision", "accumulate_grad_batches", "gradient_clip_val")


def checkpointing(learner: Learner, folder: RunFolder) -> list[pl.Callback]:
    """best.ckpt by the learner's validation metric, and last.ckpt after every epoch."""
    monitor = f"val/{learner.monitor}"
    return [
        ModelCheckpoint(folder.path, "best", monitor, mode=learner.mode, enable_version_counter=False),
        ModelCheckpoint(folder.path, "last", save_on_train_epoch_end=True, enable_version_counter=False),
    ]


def fit(trainer: pl.Trainer, learner: Learner, data: ImageData, folder: RunFolder) -> Path:
    data.serve(learner.network.domain)
    learner.recipe = folder.settings | {
        f"trainer.{key}": folder.config["trainer"].get(key) for key in RECIPE_TRAINER_KEYS
    }
    best, last = folder.path / "best.ckpt", folder.path / "last.ckpt"
    with folder.claim() if trainer.is_global_zero else nullcontext():
        trainer.fit(learner, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
        if trainer.is_global_zero:
            if best.exists():
                learner.network.load_state_dict(load(best).state_dict())
            learner.export(folder.path)
    return folder.path / "model.safetensors"
