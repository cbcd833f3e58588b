"""Datasets that turn labelled pictures into batches, with the usual training augmentation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms import InterpolationMode, RandomResizedCrop

from cert_lightning.data.base import Batch, Example
from cert_lightning.domains.image import Images, to_pixels
from cert_lightning.domains.pictures import Picture, open_image

NO_LABEL = -1


class Augmentation(NamedTuple):
    smallest_crop: float | None = None  # share of a photo's area. One of the network's own size is shifted instead.
    flip: bool = False


class Photos(Dataset[Batch]):
    """Decodes each batch when it is asked for."""

    def __init__(self, examples: Sequence[Example], domain: Images, augmentation: Augmentation) -> None:
        self.examples, self.domain, self.augmentation = examples, domain, augmentation
        self.labels = torch.tensor([NO_LABEL if example.label is None else example.label for example in examples])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitems__(self, indices: list[int]) -> Batch:
        pixels = self._pixels(indices)
        return (random_flip(pixels) if self.augmentation.flip else pixels) / 255, self.labels[indices]

    def _pixels(self, indices: list[int]) -> Tensor:
        return torch.stack([self._cropped(self.examples[index].source) for index in indices])

    def _cropped(self, picture: Picture) -> Tensor:
        smallest, sides = self.augmentation.smallest_crop, self.domain.sides
        if not (smallest and sides):
            return to_pixels(self.domain.open(picture))
        image = open_image(picture, self.domain.mode, least_side=round(max(sides) / smallest**0.5))
        if image.size[::-1] == sides:
            return random_shift(to_pixels(image)[None], sides[1] // 8)[0]
        crop = RandomResizedCrop(sides, (smallest, 1), interpolation=InterpolationMode(self.domain.interpolation))
        return to_pixels(crop(image))


class Thumbnails(Photos):
    """Keeps small images decoded in memory, and shifts a whole batch at once."""

    def __init__(self, examples: Sequence[Example], domain: Images, augmentation: Augmentation) -> None:
        super().__init__(examples, domain, augmentation)
        self.pixels = torch.stack([to_pixels(domain.open(example.source)) for example in examples])

    def _pixels(self, indices: list[int]) -> Tensor:
        pixels = self.pixels[indices]
        return random_shift(pixels, pixels.shape[-1] // 8) if self.augmentation.smallest_crop else pixels


def random_shift(images: Tensor, reach: int) -> Tensor:
    """Pad with zeros, and crop each image back to its size at a random place."""
    count, _, height, width = images.shape
    windows = F.pad(images, [reach] * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * reach + 1, (2, count))
    return windows[torch.arange(count), :, top, left]


def random_flip(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(-1), images)
