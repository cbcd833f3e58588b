"""A threshold for a speaker encoder that comes without one."""

from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.data import SpeechData
from cert_lightning.errors import UsageError, first_line, require
from cert_lightning.models.identity import Model
from cert_lightning.models.verifier import Calibration, Verifier, calibrate_scores, check_speech
from cert_lightning.query.target import Target, exact_inference

MOST_TRIALS = 500


def calibrate_on(encoder: Model, data: SpeechData) -> tuple[Calibration, int]:
    """The calibration on trials that are not attacked, and the rows that it sent to the encoder."""
    trials, target = data.held_out()[:MOST_TRIALS], Target(Verifier(encoder, threshold=0))
    require(
        len({trial.label for trial in trials}) == 2,
        "no trials of both kinds are left on which to calibrate: give model.threshold, or lower data.limit",
    )
    embeddings: dict[Any, Tensor] = {}
    for path in filter(None, dict.fromkeys(path for trial in trials for path in (trial.source, trial.enrolment))):
        with suppress(UsageError):  # a bad file's trials are left out
            embeddings[path] = _embed(target, check_speech(data.domain.read(path)))
    usable = [trial for trial in trials if {trial.source, trial.enrolment} <= embeddings.keys()]
    require(usable, "the model gives no embedding for the clips on which to calibrate")
    cosines = torch.cat(
        [F.cosine_similarity(embeddings[trial.source], embeddings[trial.enrolment]) for trial in usable]
    )
    return calibrate_scores(cosines, torch.tensor([trial.label == 1 for trial in usable])), target.rows


def _embed(target: Target, clip: Tensor) -> Tensor:
    try:
        with exact_inference(target.plain):
            return target(clip[None])
    except Exception as error:
        raise UsageError(first_line(error)) from error
