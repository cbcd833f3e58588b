"""Images made of the lowest frequencies of the discrete cosine transform."""

from functools import lru_cache

import numpy as np
import scipy.fft
import torch
from torch import Generator, Tensor


@lru_cache(8)
def _basis(side: int, frequencies: int) -> Tensor:
    """Orthonormal rows, from the constant upward."""
    return torch.from_numpy(scipy.fft.dct(np.eye(side, dtype=np.float32), axis=0, norm="ortho")[:frequencies])


def to_spectrum(image: Tensor, frequencies: int) -> Tensor:
    return _basis(image.shape[-2], frequencies) @ image @ _basis(image.shape[-1], frequencies).T


def from_spectrum(spectrum: Tensor, like: Tensor) -> Tensor:
    return _basis(like.shape[-2], spectrum.shape[-2]).T @ spectrum @ _basis(like.shape[-1], spectrum.shape[-1])


def smooth_noise(count: int, like: Tensor, frequencies: int | None, generator: Generator) -> Tensor:
    """Standard normal noise in that many frequencies along each side, or in all of them."""
    if frequencies is None or frequencies >= max(like.shape[1:]):
        return torch.randn(count, *like.shape, generator=generator)
    channels, height, width = like.shape
    shape = count, channels, min(frequencies, height), min(frequencies, width)
    return from_spectrum(torch.randn(shape, generator=generator), like)
