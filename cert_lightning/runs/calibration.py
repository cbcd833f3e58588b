"""Makes a speaker encoder a verifier, with a calibrated threshold if it comes without one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.data import Data, SpeechData
from cert_lightning.domains.inputs import Inputs
from cert_lightning.models.calibration import Calibration, calibrate_all_pairs, calibrate_scores
from cert_lightning.models.identity import Model
from cert_lightning.query.checks import connected
from cert_lightning.query.scheduler import ask
from cert_lightning.targets import Target, Verifier
from cert_lightning.targets.verifier import check_speech

MOST_TRIALS = 500


def target_for(target: Target, data: Data, threshold: float | None) -> tuple[Target, Calibration | None, int]:
    """The target as this data needs it, its calibration, and the rows that calibrating took."""
    data.prepare_for(target)
    if not isinstance(data, SpeechData):
        require(threshold is None, "model.threshold is for speaker verification: a detector has its own")
        return target, None, 0
    if threshold is not None or isinstance(target, Verifier):
        return Verifier.around(target, threshold=threshold), None, 0
    stored = getattr(target.network, "calibration", None)
    calibration, rows = (stored, 0) if stored else _calibrate_on_trials(target, data)
    return Verifier(target, threshold=calibration.threshold), calibration, rows


def calibrate(encoder: Model | Target, clips: Any, speakers: Sequence[Any]) -> Calibration:
    """The threshold and equal error rate over all pairs of these clips."""
    inputs = Inputs(clips, Verifier.domain, "clip")
    names = speakers.tolist() if hasattr(speakers, "tolist") else list(speakers)
    require(len(names) == len(inputs) > 0, f"{len(inputs)} clips need as many speakers, not {len(names)}")
    embeddings, _ = _embed(encoder, ((index, check_speech(inputs[index])) for index in range(len(inputs))))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return calibrate_all_pairs(torch.cat(list(embeddings.values())), torch.tensor([numbers[name] for name in names]))


def _calibrate_on_trials(encoder: Target, data: SpeechData) -> tuple[Calibration, int]:
    """On trials that are not attacked. A bad file's are left out."""
    trials = data.held_out()[:MOST_TRIALS]
    require(
        len({trial.label for trial in trials}) == 2,
        "no trials of both kinds are left on which to calibrate: give model.threshold, or lower data.limit",
    )

    def readable() -> Iterable[tuple[Any, Tensor]]:
        for path in filter(None, dict.fromkeys(path for trial in trials for path in (trial.source, trial.enrolment))):
            with suppress(UsageError):
                yield path, check_speech(data.domain.read(path))

    embeddings, rows = _embed(encoder, readable())
    usable = [trial for trial in trials if {trial.source, trial.enrolment} <= embeddings.keys()]
    cosines = [F.cosine_similarity(embeddings[trial.source], embeddings[trial.enrolment]) for trial in usable]
    require(usable, "none of the trials on which to calibrate has two readable clips")
    return calibrate_scores(torch.cat(cosines), torch.tensor([trial.label == 1 for trial in usable])), rows


def _embed(encoder: Model | Target, clips: Iterable[tuple[Any, Tensor]]) -> tuple[dict[Any, Tensor], int]:
    clips = iter(clips)
    if (first := next(clips, None)) is None:
        return {}, 0
    with connected(Verifier(encoder, threshold=0), first[1], Verifier.domain) as connection:
        try:
            return {key: ask(connection, clip[None]) for key, clip in chain([first], clips)}, connection.rows
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"the encoder fails on a clip: {first_line(error)}") from error
