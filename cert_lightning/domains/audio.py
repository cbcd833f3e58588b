"""One-dimensional signals in [-1, 1], on the grid of 16-bit audio."""

import math
from dataclasses import dataclass
from pathlib import Path

import soundfile
import torch
from torch import Generator, Tensor

from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.base import Domain
from cert_lightning.domains.equalizer import Equalizer
from cert_lightning.domains.media import FULL_SCALE, SAMPLE_RATE, wav
from cert_lightning.domains.probes import ProbeBasis

MAX_SECONDS = 120


@dataclass(frozen=True)
class Audio(Domain):
    """The signal space, and how a file is brought to it.

    Args:
        seconds: Read only this much from the start of each file. A shorter clip is never padded.
    """

    name = "audio"
    suffix = ".wav"
    readable = (".flac", ".mp3", ".ogg", ".wav")
    low = -1.0
    step = 1 / FULL_SCALE

    seconds: float | None = None

    def check_shape(self, shape: tuple[int, ...]) -> None:
        require(len(shape) == 1, f"a signal must have one dimension, not shape {shape}")

    def probe_basis(self, clean: Tensor, generator: Generator, from_example: bool) -> ProbeBasis:
        has_sound = len(clean) >= SAMPLE_RATE // 4 and clean.max() > clean.min()
        return (Equalizer if has_sound else ProbeBasis)(clean, generator, from_example)

    def snr(self, clean: Tensor, example: Tensor) -> float | None:
        signal, noise = float(clean.norm()), float(example.dist(clean))
        return 20 * math.log10(signal / noise) if signal and noise else None

    def quantize(self, values: Tensor) -> Tensor:
        return values.mul(FULL_SCALE).round_().clamp_(-FULL_SCALE, FULL_SCALE - 1).div_(FULL_SCALE)

    def encode(self, example: Tensor) -> bytes:
        return wav(example.numpy(force=True))

    def read(self, source: str | Path, position: float = 0) -> Tensor:
        """A file as one channel at 16 kHz. `position` moves its `seconds` from the start, at 0, to the end, at 1."""
        name = Path(source).name
        try:
            with Path(source).open("rb") as handle, soundfile.SoundFile(handle) as file:
                rate = file.samplerate
                frames = min(file.frames, round(self.seconds * rate)) if self.seconds else file.frames
                require(
                    frames <= MAX_SECONDS * rate,
                    f"{name} lasts {frames / rate:.0f} s, past the limit of {MAX_SECONDS} s: set data.seconds",
                )
                file.seek(int(position * (file.frames - frames)))
                signal = file.read(frames, "float32", always_2d=True).mean(1)
        except (OSError, soundfile.LibsndfileError) as error:
            cause = error.strerror if isinstance(error, OSError) else error.error_string
            raise UsageError(f"cannot read {name} as audio: {cause}") from error
        require(len(signal), f"{name} is empty")
        peak = abs(signal).max()
        require(peak <= 2, f"{name} reaches {peak:.3g}, where full scale is 1: divide its values by their full scale")
        if rate != SAMPLE_RATE:
            from scipy.signal import resample_poly

            signal = resample_poly(signal, SAMPLE_RATE, rate)
        return self.clip(torch.from_numpy(signal))
