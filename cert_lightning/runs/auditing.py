"""An attack's run: it resumes by itself, as long as the settings, the model and the data are the same."""

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import pytorch_lightning as pl

from cert_lightning.data import ImageData
from cert_lightning.errors import UsageError
from cert_lightning.query.engine import target_identity
from cert_lightning.query.episode import Input
from cert_lightning.runs.audit import Audit
from cert_lightning.runs.folder import RunFolder
from cert_lightning.runs.records import RecordStore
from cert_lightning.streams import digest


def attack(trainer: pl.Trainer, audit: Audit, data: ImageData, folder: RunFolder) -> None:
    store = RecordStore(folder.path)
    audit.prepare(data, store, seed=int(folder.config["seed_everything"]))
    with folder.claim(**_contents(audit, data)) if trainer.is_global_zero else nullcontext():
        trainer.predict(audit, return_predictions=False)
        missing = [item.id for item in audit.inputs if item.id not in store]
        if missing and trainer.is_global_zero:
            raise UsageError(f"{len(missing)} inputs have no record in {folder.path}: all processes must share it")


def _contents(audit: Audit, data: ImageData) -> dict[str, Any]:
    names, architecture = data.class_names(), getattr(audit.target, "architecture", None)
    names_fit = names and getattr(architecture, "classes", len(names)) == len(names)
    return {
        "model": target_identity(audit.target, audit.defenses),
        "surrogate": audit.attack.surrogate_identity(),
        "data": _fingerprint(audit.inputs),
        "ids": [item.id for item in audit.inputs],
        "classes": names if names_fit else None,
    }


def _fingerprint(inputs: Sequence[Input]) -> str:
    """A hash of the inputs as the model gets them, with their labels."""
    state = hashlib.sha256()
    for item in inputs:
        try:
            content = digest(item.read())
        except UsageError:  # its record will say why
            content = "unreadable"
        state.update(ascii((item.id, item.label, item.target, content)).encode())
    return state.hexdigest()
