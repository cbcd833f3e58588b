"""One-dimensional signals in [-1, 1], on the grid of 16-bit audio."""

import io
from dataclasses import dataclass

import soundfile
from torch import Tensor

from cert_lightning.domains.base import Domain
from cert_lightning.errors import require

FULL_SCALE = 32768
SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class Audio(Domain):
    name = "audio"
    suffix = ".wav"
    low = -1.0

    def check_shape(self, shape: tuple[int, ...]) -> None:
        require(len(shape) == 1, f"a signal must have one dimension, not shape {shape}")

    def quantize(self, values: Tensor) -> Tensor:
        return values.mul(FULL_SCALE).round_().clamp_(-FULL_SCALE, FULL_SCALE - 1).div_(FULL_SCALE)

    def encode(self, example: Tensor) -> bytes:
        file = io.BytesIO()
        samples = (self.quantize(example) * FULL_SCALE).short().numpy()
        soundfile.write(file, samples, SAMPLE_RATE, format="WAV", subtype="PCM_16")
        return file.getvalue()
