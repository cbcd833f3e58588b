"""Random directions for speech that turn the clip's own frequency bands up and down.

A speaker model hears magnitudes. Noise meets the clip at random phases and barely changes them, where the clip's
own sound changes them in proportion.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Generator, Tensor

from cert_lightning.attacks.certifiable.guided.textures import Textures
from cert_lightning.attacks.vectors import TINY, units
from cert_lightning.media import SAMPLE_RATE

FILTERS = 48  # equally wide on the mel scale
GROUPS = 4  # of neighbouring filters, each with arms of its own
CELL = 1024  # samples that share a gain
MEL_BEND = 700  # hertz


class Equalizer(Textures):
    """After the noise bands come three for each group: steady gains, changing gains, and changing equal amounts."""

    def __init__(self, clip: Tensor, generator: Generator) -> None:
        super().__init__(clip.shape, generator)
        padded = F.pad(clip, (0, -len(clip) % CELL))
        mels = torch.log1p(torch.fft.rfftfreq(len(padded), MEL_BEND / SAMPLE_RATE))
        masks = (mels * (FILTERS / mels[-1])).long().clamp_(max=FILTERS - 1) == torch.arange(FILTERS)[:, None]
        filtered = torch.fft.irfft(torch.fft.rfft(padded) * masks, len(padded))
        self.parts = filtered.view(FILTERS, -1, CELL).transpose(0, 1).contiguous()
        sizes = self.parts.norm(dim=2).clamp_(min=TINY**0.5)
        by_filter = 1 / sizes.norm(dim=0).expand_as(sizes)
        groups = torch.arange(FILTERS) * GROUPS // FILTERS == torch.arange(GROUPS)[:, None, None]
        self.weights = torch.cat([groups * weight for weight in (by_filter, by_filter, 1 / sizes)])
        self.noise_bands = len(self.dimensions)
        cells = np.repeat([1, len(sizes), len(sizes)], GROUPS)
        self.dimensions = np.r_[self.dimensions, cells * FILTERS // GROUPS]

    def draw(self, bands: NDArray[np.intp], near: Tensor | None = None) -> Tensor:
        noisy, own = bands[bands < self.noise_bands], torch.from_numpy(bands[bands >= self.noise_bands])
        found = [super().draw(noisy, near)] if len(noisy) else []
        if len(own):
            own = own - self.noise_bands
            gains = torch.randn(len(own), *self.weights.shape[1:], generator=self.generator)
            gains = torch.where((own < GROUPS)[:, None, None], gains[:, :1], gains) * self.weights[own]
            sounds = gains.transpose(0, 1).bmm(self.parts).transpose(0, 1).flatten(1)
            found.append(units(sounds[:, : self.shape[0]].contiguous()))
        return torch.cat(found)
