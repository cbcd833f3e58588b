"""Random directions for speech that turn the clip's own sound up and down, band by band and moment by moment.

A speaker model hears magnitudes. Noise meets the clip at random phases and barely changes them, where the clip's
own sound changes them in proportion.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import block_diag
from torch import Generator, Tensor

from cert_lightning.core.arrays import TINY, Values
from cert_lightning.domains.media import SAMPLE_RATE
from cert_lightning.domains.probes import LAYERS, ProbeBasis

FILTERS = 48  # equally wide on the mel scale
CELL = 1024  # samples that share a gain
MEL_BEND = 700  # hertz
SOUND_PRIOR, SOUND_VARIANCE = 0.7, 0.3  # of the logarithm of the sensitivity, beside noise
MODULATION_PRIOR = -0.4  # beside the sound
FOCUS = 0.35  # how strongly probes keep to where the direction is
STALE = 0.5  # the cosine with the direction that was split, below which it is split again


class Equalizer(ProbeBasis):
    """Adds the clip's own sound as the last family. Noise can give a first ray, but never probes.

    From an example, the ray is the way to another voice, of which little is needed. Its probes vary that way's parts.
    """

    def __init__(self, clip: Tensor, generator: Generator, from_example: bool) -> None:
        super().__init__(clip, generator)
        self.parts, self.from_example, self.way = _split(clip), from_example, torch.zeros_like(clip)
        self.sound = len(self.prior)
        self.prior = np.r_[np.zeros(self.sound - LAYERS), [MODULATION_PRIOR] * LAYERS, SOUND_PRIOR]
        self.covariance = block_diag(self.covariance, SOUND_VARIANCE)
        self.turns, self.starts = np.r_[self.turns & ~self.starts, True], np.r_[self.starts, True]

    def draw(self, families: list[int], near: Values | None = None) -> Values:
        others = [family for family in families if family < self.sound]
        drawn = [super().draw(others, near)] if others else []
        if sounds := len(families) - len(others):
            drawn.append(self._sounds(sounds, 1.0 if near is None else self._focus(self.arrays.tensor(near))))
        return self.arrays.joined(drawn)

    def _sounds(self, count: int, weights: Tensor | float) -> Values:
        gains = self.parts.new_empty(count, *self.parts.shape[:2]).normal_(generator=self.generator).mul_(weights)
        sounds = gains.transpose(0, 1).bmm(self.parts).transpose(0, 1).flatten(1)
        return self.arrays.units(self.arrays.of(sounds[:, : len(self.clean)].contiguous()))

    def _focus(self, direction: Tensor) -> Tensor:
        if self.from_example and direction @ self.way < STALE:
            self.parts, self.way = _split(direction), direction.clone()
        amounts = (self.parts @ _cells(direction)[:, :, None])[:, :, 0]
        if self.from_example:
            return amounts
        smooth = F.avg_pool2d(amounts.square()[None], (3, 5), 1, (1, 2), count_include_pad=False)[0]
        return (smooth / smooth.mean().clamp(TINY) + 0.1) ** FOCUS


def _split(signal: Tensor) -> Tensor:
    """For each cell and filter, what the signal holds there, at unit length."""
    padded = _cells(signal).flatten()
    mels = torch.log1p(torch.fft.rfftfreq(len(padded), MEL_BEND / SAMPLE_RATE))
    masks = (mels * (FILTERS / mels[-1])).long().clamp_(max=FILTERS - 1) == torch.arange(FILTERS)[:, None]
    filtered = torch.fft.irfft(torch.fft.rfft(padded) * masks.to(signal.device), len(padded))
    return F.normalize(filtered.view(FILTERS, -1, CELL).transpose(0, 1).contiguous(), dim=2)


def _cells(signal: Tensor) -> Tensor:
    return F.pad(signal, (0, -len(signal) % CELL)).view(-1, CELL)
