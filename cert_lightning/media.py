"""Lossless files from arrays. It needs no torch, so that `report` starts quickly."""

import io

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

FULL_SCALE = 32768
SAMPLE_RATE = 16_000


def png(image: NDArray[np.float32]) -> bytes:
    """An 8-bit file of an image of shape (channels, height, width) in [0, 1]."""
    pixels = (image * 255).round().clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def wav(signal: NDArray[np.float32]) -> bytes:
    """A 16-bit, 16 kHz file of a signal in [-1, 1]."""
    samples = (signal * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format="WAV", subtype="PCM_16")
    return file.getvalue()
