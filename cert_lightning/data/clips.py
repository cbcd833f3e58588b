"""Datasets of clips and their speakers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from cert_lightning.data.base import Batch, Example
from cert_lightning.domains.audio import Audio
from cert_lightning.domains.media import SAMPLE_RATE

SPEEDS = (1.0, 0.9, 1.1)
CROP = int(1.5 * SAMPLE_RATE)
CROPS_A_CLIP = 4
NOISE_DECIBELS = (10, 50)  # below the crop's own level


class Clips(Dataset[Batch]):
    """Whole clips. They differ in length, so a batch holds one."""

    def __init__(self, examples: Sequence[Example], domain: Audio) -> None:
        self.examples, self.domain = examples, domain
        self.labels = torch.tensor([example.label for example in examples])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitems__(self, indices: list[int]) -> Batch:
        return torch.stack([self.domain.read(self.examples[index].source) for index in indices]), self.labels[indices]


class Crops(Clips):
    """Random stretches with a little noise, at three speeds. Each speed of a voice counts as another speaker."""

    def __len__(self) -> int:
        return CROPS_A_CLIP * len(self.examples)

    def __getitems__(self, indices: list[int]) -> Batch:
        indices = [index // CROPS_A_CLIP for index in indices]
        speeds = torch.randint(len(SPEEDS), (len(indices),))
        crops = torch.stack([self._crop(index, SPEEDS[speed]) for index, speed in zip(indices, speeds, strict=True)])
        levels = crops.std(1, keepdim=True) * 10 ** (torch.empty(len(crops), 1).uniform_(*NOISE_DECIBELS) / -20)
        return crops + levels * torch.randn_like(crops), self.labels[indices] * len(SPEEDS) + speeds

    def _crop(self, index: int, speed: float) -> Tensor:
        """Only the stretch is decoded. A clip that is too short is looped."""
        length = round(speed * CROP)
        clip = Audio(length / SAMPLE_RATE).read(self.examples[index].source, position=float(torch.rand(())))
        return F.interpolate(clip.repeat(1, 1, -(-length // len(clip)))[..., :length], CROP, mode="linear")[0, 0]
