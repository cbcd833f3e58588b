"""Random directions for speech that turn the clip's own sound up and down, band by band and moment by moment.

A speaker model hears magnitudes. Noise meets the clip at random phases and barely changes them, where the clip's
own sound changes them in proportion.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Generator, Tensor

from cert_lightning.domains.media import SAMPLE_RATE
from cert_lightning.domains.probes import TINY, ProbeBasis, units

FILTERS = 48  # equally wide on the mel scale
CELL = 1024  # samples that share a gain
MEL_BEND = 700  # hertz
SHARE_OF_RAYS = 0.25  # at first. The rest are noise.
FOCUS = 0.35  # how strongly probes keep to where the direction is
STALE = 0.5  # the cosine with the direction that was split, below which it is split again


class Equalizer(ProbeBasis):
    """All probes are of the clip's own sound. For rays it competes with the bands of noise, as the last few.

    From an example, the ray is the way to another voice, of which little is needed. Its probes vary that way's parts.
    """

    def __init__(self, clip: Tensor, generator: Generator, from_example: bool) -> None:
        super().__init__(clip, generator)
        self.parts, self.from_example, self.way = _split(clip), from_example, torch.zeros_like(clip)
        self.noise_bands = len(self.dimensions)
        own_bands = round(self.noise_bands * SHARE_OF_RAYS / (1 - SHARE_OF_RAYS))
        self.dimensions = np.r_[self.dimensions, [FILTERS * len(self.parts)] * own_bands]

    def draw(self, bands: NDArray[np.intp], near: Tensor | None = None) -> Tensor:
        if near is not None:
            return self._sounds(len(bands), self._focus(near))
        noisy = bands[bands < self.noise_bands]
        noises = [super().draw(noisy)] if len(noisy) else []
        return torch.cat([*noises, self._sounds(len(bands) - len(noisy), 1.0)])

    def _sounds(self, count: int, weights: Tensor | float) -> Tensor:
        gains = torch.randn(count, *self.parts.shape[:2], generator=self.generator).mul_(weights)
        sounds = gains.transpose(0, 1).bmm(self.parts).transpose(0, 1).flatten(1)[:, : self.shape[0]].contiguous()
        return units(sounds) if count else sounds

    def _focus(self, direction: Tensor) -> Tensor:
        if self.from_example and direction @ self.way < STALE:
            self.parts, self.way = _split(direction), direction.clone()
        amounts = (self.parts @ _cells(direction)[:, :, None])[:, :, 0]
        if self.from_example:
            return amounts
        smooth = F.avg_pool2d(amounts.square()[None], (3, 5), 1, (1, 2), count_include_pad=False)[0]
        return (smooth / max(float(smooth.mean()), TINY) + 0.1) ** FOCUS


def _split(signal: Tensor) -> Tensor:
    """For each cell and filter, what the signal holds there, at unit length."""
    padded = _cells(signal).flatten()
    mels = torch.log1p(torch.fft.rfftfreq(len(padded), MEL_BEND / SAMPLE_RATE))
    masks = (mels * (FILTERS / mels[-1])).long().clamp_(max=FILTERS - 1) == torch.arange(FILTERS)[:, None]
    filtered = torch.fft.irfft(torch.fft.rfft(padded) * masks, len(padded))
    return F.normalize(filtered.view(FILTERS, -1, CELL).transpose(0, 1).contiguous(), dim=2)


def _cells(signal: Tensor) -> Tensor:
    return F.pad(signal, (0, -len(signal) % CELL)).view(-1, CELL)
