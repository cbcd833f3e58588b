"""PIHA (Choi et al., 2023), a perceptual hash of an image's hue."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.detectors.stateful import Stateful
from cert_lightning.detectors.vector_store import VectorStore

SIDE_WEIGHT = math.exp(-0.5) / (1 + 2 * math.exp(-0.5))  # of a 3 x 3 Gaussian with a deviation of 1, along one axis


@dataclass(eq=False)
class PIHA(Stateful):
    """Flags a query if less than `threshold` of its local binary patterns differ from an earlier one's.

    Args:
        block: The side of the blocks over which the hue is summed.
    """

    usual_threshold = 0.05
    sign = -1

    block: int = 7

    def check_input(self, example: Tensor) -> None:
        super().check_input(example)
        require(len(example) == 3, "PIHA works on colour images only")

    def store(self) -> VectorStore:
        return VectorStore(_unequal_share, 1, self.capacity, self.background)

    def features(self, images: Tensor) -> Tensor:
        hue = _hue(_blur(images))
        padded = F.pad(hue, [pad for side in hue.shape[:0:-1] for pad in (0, self.block - side % self.block)])
        return local_binary_patterns(F.avg_pool2d(padded, self.block, divisor_override=1)).flatten(1)

    def gap(self, first: Tensor, second: Tensor) -> Tensor:
        return (first != second).float().mean(1)


def local_binary_patterns(maps: Tensor) -> Tensor:
    """A bit for each of 8 points on a circle of radius 1: whether it is at least the centre. Outside is 0."""
    padded, (height, width) = F.pad(maps.double(), [1] * 4), maps.shape[1:]
    rises = padded.unfold(1, 3, 1).unfold(2, 3, 1) - maps.double()[..., None, None]
    bits = rises.reshape(-1, 9) @ _CIRCLE >= 0
    return (bits * 2 ** torch.arange(8)).sum(1).byte().view(-1, height, width)


def _circle() -> Tensor:
    """The bilinear weights of a 3 x 3 patch for each point, counter-clockwise from the right."""
    angles = torch.arange(8, dtype=torch.float64) * math.pi / 4
    rows, columns = (
        (1 - (place.round(decimals=5) - torch.tensor([[-1], [0], [1]])).abs()).clamp(min=0)
        for place in (-angles.sin(), angles.cos())
    )
    return (rows[:, None] * columns).view(9, 8)


_CIRCLE = _circle()


def _blur(images: Tensor) -> Tensor:
    padded = F.pad(images, [1] * 4, mode="reflect")
    rows = padded[:, :, 1:-1].lerp((padded[:, :, :-2] + padded[:, :, 2:]) / 2, 2 * SIDE_WEIGHT)
    return rows[..., 1:-1].lerp((rows[..., :-2] + rows[..., 2:]) / 2, 2 * SIDE_WEIGHT)


def _hue(images: Tensor) -> Tensor:
    """In sixths of a turn, and 0 for grey."""
    red, green, blue = images.numpy().transpose(1, 0, 2, 3)
    top = np.maximum(np.maximum(red, green), blue)
    span = np.maximum(top - np.minimum(np.minimum(red, green), blue), 1e-12)
    hue = np.where(red == top, green - blue, np.where(green == top, blue - red + 2 * span, red - green + 4 * span))
    return torch.from_numpy(hue / span + np.float32(6) * (hue < 0))


def _unequal_share(rows: Tensor, columns: Tensor) -> Tensor:
    stored, counter = columns.numpy(), np.min_scalar_type(len(columns))
    counts = np.stack([(stored != row[:, None]).view(np.uint8).sum(0, counter) for row in rows.numpy()])
    return torch.from_numpy(counts / np.float32(len(columns)))
