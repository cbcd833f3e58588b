"""An attack's run: it resumes by itself, as long as the settings, the model and the data are the same."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pytorch_lightning as pl

from cert_lightning.data import Data
from cert_lightning.errors import UsageError, require
from cert_lightning.query.engine import target_identity
from cert_lightning.query.episode import Input
from cert_lightning.runs import tracking
from cert_lightning.runs.audit import Audit
from cert_lightning.runs.folder import RunFolder
from cert_lightning.runs.records import RecordStore
from cert_lightning.runs.stored import outlines
from cert_lightning.runs.summary import write_results
from cert_lightning.streams import digest


def attack(trainer: pl.Trainer, audit: Audit, data: Data, folder: RunFolder) -> None:
    store = RecordStore(folder.path)
    audit.prepare(data, store, seed=int(folder.config["seed_everything"]))
    if not trainer.is_global_zero:
        trainer.predict(audit, return_predictions=False)
        return
    with folder.claim(**_contents(audit, data)), tracking.tracked(trainer.loggers, folder):
        trainer.predict(audit, return_predictions=False)
        records = list(outlines(folder.path))
        missing = len(audit.inputs) - len(records)
        require(not missing, f"{missing} inputs have no record in {folder.path}: all processes must share it")
        tracking.log_results(trainer.loggers, folder.path, records, write_results(folder.path, records))


def _contents(audit: Audit, data: Data) -> dict[str, Any]:
    names, architecture = data.class_names(), getattr(audit.target, "architecture", None)
    names_fit = names and getattr(architecture, "classes", len(names)) == len(names)
    return {
        "model": target_identity(audit.target, audit.defenses),
        "surrogate": audit.attack.surrogate_identity(),
        "denoiser": audit.attack.sampler_identity(),
        "detectors' networks": [each.helper.identity for each in audit.detectors if hasattr(each, "helper")] or None,
        "calibration": audit.calibration and asdict(audit.calibration),
        "data": _fingerprint(audit.inputs),
        "ids": [item.id for item in audit.inputs],
        "classes": names if names_fit else None,
    }


def _fingerprint(inputs: Sequence[Input]) -> str:
    """A hash of the inputs as the model gets them, with their labels."""
    state = hashlib.sha256()
    for item in inputs:
        try:
            content = digest(item.read(), *([item.enrolment()] if item.enrolment else []))
        except UsageError:  # its record will say why
            content = "unreadable"
        state.update(ascii((item.id, item.label, item.target, content)).encode())
    return state.hexdigest()
