"""Files and previews from arrays. It needs no torch, so that `report` starts quickly."""

import io
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

FULL_SCALE = 32768
SAMPLE_RATE = 16_000
LONGEST_PREVIEW = 10 * SAMPLE_RATE
DECIBELS = (-110, -30)  # the same for every spectrogram, so that they can be compared


def png(image: NDArray[np.float32]) -> bytes:
    """An 8-bit file of an image of shape (channels, height, width) in [0, 1]."""
    return _saved(image, "PNG", compress_level=1)


def jpeg(image: NDArray[np.float32], quality: int = 95) -> bytes:
    return _saved(image, "JPEG", quality=quality)


def _saved(image: NDArray[np.float32], kind: str, **options: Any) -> bytes:
    pixels = (image * 255).round().clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)).save(file, kind, **options)
    return file.getvalue()


def wav(signal: NDArray[np.float32]) -> bytes:
    """A 16-bit, 16 kHz file of a signal in [-1, 1]."""
    samples = (signal * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format="WAV", subtype="PCM_16")
    return file.getvalue()


def is_sound(values: NDArray[np.float32]) -> bool:
    return values.ndim == 1


def preview(values: NDArray[np.float32]) -> tuple[bytes, bytes | None]:
    """A picture of an input, which for a signal is its spectrogram, and its sound if it has one."""
    if not is_sound(values):
        return png(values), None
    from matplotlib import colormaps, mlab

    clip = values[:LONGEST_PREVIEW]
    power: Any = mlab.specgram(np.pad(clip, (0, max(0, 512 - len(clip)))), 256, SAMPLE_RATE, noverlap=96)[0]
    levels = np.interp(10 * np.log10(power[::-1] + 1e-20), DECIBELS, (0, 1))
    return png(np.asarray(colormaps["magma"](levels))[..., :3].transpose(2, 0, 1)), wav(clip)
