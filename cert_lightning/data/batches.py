"""Datasets that turn labelled pictures into batches, with the usual training augmentation."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms import RandomResizedCrop

from cert_lightning.data.base import Batch, Example
from cert_lightning.domains.image import Images, open_image, to_pixels


class Photos(Dataset[Batch]):
    """Decodes each batch when it is asked for. Augments by a random resized crop and a flip."""

    def __init__(self, examples: Sequence[Example], domain: Images, augment: bool) -> None:
        self.examples, self.domain, self.augment = examples, domain, augment
        self.labels = torch.tensor([example.label for example in examples])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitems__(self, indices: list[int]) -> Batch:
        pictures = [self.examples[index].source for index in indices]
        if not self.augment:
            return torch.stack([self.domain.read(picture) for picture in pictures]), self.labels[indices]
        crop = RandomResizedCrop(self.domain.sides)
        pixels = torch.stack([to_pixels(crop(open_image(picture))) for picture in pictures])
        return random_flip(pixels) / 255, self.labels[indices]


class Thumbnails(Photos):
    """Keeps small images decoded in memory. Augments a whole batch at once, by a shift and a flip."""

    def __init__(self, examples: Sequence[Example], domain: Images, augment: bool) -> None:
        super().__init__(examples, domain, augment)
        self.pixels = torch.stack([to_pixels(domain.open(example.source)) for example in examples])

    def __getitems__(self, indices: list[int]) -> Batch:
        pixels = self.pixels[indices]
        if self.augment:
            pixels = random_flip(random_shift(pixels, pixels.shape[-1] // 8))
        return pixels / 255, self.labels[indices]


def random_shift(images: Tensor, reach: int) -> Tensor:
    """Pad with zeros, and crop each image back to its size at a random place."""
    count, _, height, width = images.shape
    windows = F.pad(images, [reach] * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * reach + 1, (2, count))
    return windows[torch.arange(count), :, top, left]


def random_flip(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(-1), images)
