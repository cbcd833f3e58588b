"""Speaker verification: an embedding model, an enrolment clip and a threshold."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.domains import Audio
from cert_lightning.errors import UsageError, require
from cert_lightning.media import FULL_SCALE, SAMPLE_RATE
from cert_lightning.models.identity import Model, Wrapper, device_of, evaluating
from cert_lightning.streams import digest

SHORTEST_SECONDS = 0.25
SCALE = 30  # turns cosines into logits, as the angular-margin loss does


@dataclass(frozen=True)
class Calibration:
    """The threshold at which as many impostors are accepted as true speakers are rejected."""

    threshold: float
    equal_error_rate: float
    pairs: int


class Verifier(Wrapper):
    """Answers 1, accept, if a clip's embedding has a cosine above `threshold` with the enrolment's, and else 0.

    Args:
        encoder: Any callable from a batch of 16 kHz clips to embeddings.
        enrolment: A clip of the claimed speaker. Leave it out if each input brings its own.
        threshold: By default the one that is stored with the encoder's weights.
    """

    domain = Audio()

    def __init__(self, encoder: Model, enrolment: Tensor | None = None, threshold: float | None = None) -> None:
        super().__init__(encoder)
        if threshold is None:
            calibration = getattr(encoder, "calibration", None)
            if calibration is None:
                raise UsageError("this encoder has no stored threshold: give one, for example from cl.calibrate")
            threshold = calibration.threshold
        require(-1 < threshold < 1, f"the threshold is a cosine between -1 and 1, not {threshold}")
        self.threshold = float(threshold)
        self.enrolment = None if enrolment is None else check_speech(enrolment, "the enrolment clip")

    def settings(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "enrolment": None if self.enrolment is None else digest(self.enrolment)}

    def forward(self, clips: Tensor) -> Tensor:
        if self.enrolment is None:
            raise UsageError("the verifier has no enrolment clip")
        return self.decide(self.inner(self.enrolment[None].to(clips.device)), self.inner(clips))

    def decide(self, enrolled: Tensor, embeddings: Tensor) -> Tensor:
        """The scores of reject and accept."""
        cosines = F.cosine_similarity(embeddings.flatten(1), enrolled.flatten(1))
        return SCALE * torch.stack([torch.full_like(cosines, self.threshold), cosines], 1)


def check_speech(clip: Tensor, what: str = "the clip") -> Tensor:
    clip = torch.as_tensor(clip).detach().to("cpu", torch.float32)
    require(clip.numel(), f"{what} is empty")
    Audio().check(clip)
    seconds = len(clip) / SAMPLE_RATE
    require(seconds >= SHORTEST_SECONDS, f"{what} is too short: {seconds:.2g} s, of at least {SHORTEST_SECONDS} s")
    require(clip.std() > 1 / FULL_SCALE, f"{what} is silent")
    return clip


def calibrate(encoder: Model, clips: list[Tensor], speakers: list[Any]) -> Calibration:
    """The threshold and equal error rate over all pairs of these clips."""
    numbers = {speaker: number for number, speaker in enumerate(dict.fromkeys(speakers))}
    with torch.no_grad(), evaluating(encoder):
        embeddings = [torch.as_tensor(encoder(clip[None].to(device_of(encoder)))).flatten().cpu() for clip in clips]
    return calibrate_all_pairs(torch.stack(embeddings), torch.tensor([numbers[speaker] for speaker in speakers]))


def calibrate_all_pairs(embeddings: Tensor, speakers: Tensor) -> Calibration:
    first, second = torch.triu_indices(len(speakers), len(speakers), 1)
    units = F.normalize(embeddings.float())
    return calibrate_scores((units @ units.T)[first, second], speakers[first] == speakers[second])


def calibrate_scores(cosines: Tensor, same: Tensor) -> Calibration:
    require(same.any() and not same.all(), "calibration needs pairs of one speaker, and pairs of two")
    require(cosines.isfinite().all(), "the encoder gives NaN for a clip")
    cosines, order = cosines.sort()
    same = same[order]
    rejected, accepted = same.cumsum(0) / same.sum(), 1 - (~same).cumsum(0) / (~same).sum()
    cut = int((rejected - accepted).abs()[:-1].argmin())
    return Calibration(
        round(float(cosines[cut : cut + 2].mean()), 5), float(rejected[cut] + accepted[cut]) / 2, len(same)
    )
