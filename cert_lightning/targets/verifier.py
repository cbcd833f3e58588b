"""Speaker verification: an embedding model, an enrolment clip and a threshold."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import UsageError, require
from cert_lightning.core.streams import digest
from cert_lightning.domains.audio import Audio
from cert_lightning.domains.media import FULL_SCALE, SAMPLE_RATE
from cert_lightning.models.calibration import SCALE
from cert_lightning.models.identity import Model
from cert_lightning.targets.base import Target
from cert_lightning.targets.wrapping import Wrapping

SHORTEST_SECONDS = 0.25
ENROLMENT = "enrolment"


class Verifier(Wrapping):
    """Answers 1, accept, if a clip's embedding has a cosine above `threshold` with the enrolment's, and else 0.

    All inputs share the encoder, and so its batches.

    Args:
        encoder: Any callable, or target, from a batch of 16 kHz clips to embeddings.
        enrolment: A clip of the claimed speaker. Leave it out if each input brings its own.
        threshold: By default the one that is stored with the encoder's weights.
    """

    domain: Audio = Audio()
    classes = ("rejected", "accepted")

    def __init__(
        self, encoder: Model | Target, enrolment: Tensor | None = None, threshold: float | None = None
    ) -> None:
        super().__init__(encoder)
        if threshold is None:
            calibration = getattr(self.inner.network, "calibration", None)
            if calibration is None:
                raise UsageError("this encoder has no stored threshold: give one, for example from cl.calibrate")
            threshold = calibration.threshold
        require(-1 < threshold < 1, f"the threshold is a cosine between -1 and 1, not {threshold}")
        self.threshold = float(threshold)
        self.enrolment = None if enrolment is None else check_speech(enrolment, "the enrolment clip")

    @classmethod
    def around(cls, target: Target, enrolment: Tensor | None = None, threshold: float | None = None) -> "Verifier":
        """A verifier from an encoder, or from another verifier, which keeps whatever is not given here."""
        if not isinstance(target, Verifier):
            return cls(target, enrolment, threshold)
        enrolment = target.enrolment if enrolment is None else enrolment
        return cls(target.inner, enrolment, target.threshold if threshold is None else threshold)

    @property
    def encoder(self) -> Target:
        return self.inner

    def __call__(self, clips: Tensor) -> Tensor:
        """The scores of reject and accept, outside an audit."""
        enrolment = self.attach(clips[0], {})[ENROLMENT].to(clips.device)
        return self.decide(self.predict(clips), {ENROLMENT: self.predict(enrolment[None])})

    def identity(self) -> dict[str, Any]:
        enrolment = None if self.enrolment is None else digest(self.enrolment)
        return self.inner.identity() | {"threshold": self.threshold, ENROLMENT: enrolment}

    def attach(self, clean: Tensor, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        check_speech(clean)
        enrolment = given.get(ENROLMENT, self.enrolment)
        if enrolment is None:
            raise UsageError("a verifier needs an enrolment clip")
        return {ENROLMENT: check_speech(enrolment, "the enrolment clip")}

    def decide(self, outputs: Tensor, attached: Mapping[str, Tensor]) -> Tensor:
        cosines = F.cosine_similarity(outputs.flatten(1), attached[ENROLMENT].flatten(1))
        return SCALE * torch.stack([torch.full_like(cosines, self.threshold), cosines], 1)

    def check(self, returned: Any, rows: int) -> Tensor:
        embeddings = torch.as_tensor(returned).detach().to("cpu", torch.float32, copy=True)
        fits = embeddings.numel() > rows and (rows == 1 or len(embeddings) == rows)
        require(fits, f"for {rows} clips the encoder must return {rows} embeddings, not {tuple(embeddings.shape)}")
        return embeddings.reshape(rows, -1)


def check_speech(clip: Tensor, what: str = "the clip") -> Tensor:
    clip = Audio().convert(clip)
    require(clip.numel(), f"{what} is empty")
    Audio().check(clip)
    seconds = len(clip) / SAMPLE_RATE
    require(seconds >= SHORTEST_SECONDS, f"{what} is too short: {seconds:.2g} s, of at least {SHORTEST_SECONDS} s")
    require(clip.std() > 1 / FULL_SCALE, f"{what} is silent")
    return clip
