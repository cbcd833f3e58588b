"""Random directions that keep to one band of frequencies, in brightness or in colour."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Generator, Tensor

TINY = 1e-20
TOP_EDGES = (1.15, 0.75)  # 1 is the highest frequency along an axis; above 1.15 lie the checkerboards
BAND_RATIO = 1.7
LOWEST_CYCLES = 4  # below about this many cycles across the input there is one band, and then the constant
CENTER_BIAS = 3.5
CELLS = 5  # regions along each side of an image
WARP = 0.1  # the most that an entry of a copy's affine map changes
FADE = 0.4  # the most contrast that a copy loses


class ProbeBasis:
    """A signal is treated as an image of one channel and one row."""

    def __init__(self, clean: Tensor, generator: Generator) -> None:
        self.clean, self.shape, self.generator = clean, clean.shape, generator
        self.augments = clean.ndim == 3  # only an image can be warped
        self.channels, height, width = (1, 1, *clean.shape)[-3:]
        self.size = height, width
        self.masks, self.coloured = _bands(height, width, self.channels > 1)
        mirrored = 2 * self.masks.sum((1, 2)) - self.masks[:, :, 0].sum(1)  # the masks hold half the spectrum
        self.dimensions = (mirrored * (1 + self.coloured[:, 0])).numpy()
        self.window = _window(height, width)
        self.cells = (min(CELLS, height), min(CELLS, width)) if height > 1 else (1, min(CELLS**2, width))

    def draw(self, bands: NDArray[np.intp], near: Tensor | None = None) -> Tensor:
        """A unit vector from each of the given bands, a little stronger where the direction `near` is."""
        index = torch.from_numpy(bands)
        window = self.window if near is None else self.window * self._energy(near).add_(0.1).pow_(0.25)
        spectrum = torch.randn(len(index), *self.masks.shape[1:], dtype=torch.cfloat, generator=self.generator)
        patterns = torch.fft.irfft2(spectrum.mul_(self.masks[index]), self.size).mul_(window).contiguous()
        tints = torch.randn(len(index), self.channels, generator=self.generator)
        tints = torch.where(self.coloured[index], tints - tints.mean(1, keepdim=True), 1.0)
        return (units(patterns)[:, None] * units(tints)[:, :, None, None]).view(-1, *self.shape)

    def patchwork(self, direction: Tensor, count: int) -> Tensor:
        """`direction`, scaled region by region by random amounts. Its answers show which regions matter."""
        gains = self._enlarge(torch.randn(count, 1, *self.cells, generator=self.generator))
        return (gains * direction.view(-1, *self.size)).view(-1, *self.shape)

    def augment(self, images: Tensor, generator: Generator) -> Tensor:
        """Warped and faded copies, whose gradients transfer better to another model."""
        warps = torch.eye(2, 3) + torch.empty(len(images), 2, 3).uniform_(-WARP, WARP, generator=generator)
        grid = F.affine_grid(warps, list(images.shape), align_corners=False)
        warped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return warped.lerp(self.clean.mean(), FADE * torch.rand(len(images), 1, 1, 1, generator=generator))

    def _energy(self, direction: Tensor) -> Tensor:
        """A smooth map, of mean 1, of where `direction` is strong."""
        coarse = F.adaptive_avg_pool2d(direction.view(1, -1, *self.size).square().sum(1, keepdim=True), self.cells)
        return self._enlarge(coarse / max(float(coarse.mean()), TINY))[0, 0]

    def _enlarge(self, coarse: Tensor) -> Tensor:
        return F.interpolate(coarse, self.size, mode="bilinear")


def units(rows: Tensor) -> Tensor:
    return F.normalize(rows.flatten(1), eps=TINY).view_as(rows)


@lru_cache(4)
def _bands(height: int, width: int, colour: bool) -> tuple[Tensor, Tensor]:
    """Each band's mask over the spectrum, and whether the band is in colour."""
    frequency = 2 * torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    edges = list(TOP_EDGES)
    while edges[-1] * max(height, width) > 2 * LOWEST_CYCLES:
        edges.append(edges[-1] / BAND_RATIO)
    band = torch.bucketize(frequency, torch.tensor([0, *edges[::-1]]))
    masks = torch.stack([band == index for index in band.unique()]).float()
    copies = 2 if colour else 1
    return masks.repeat(copies, 1, 1), torch.arange(copies * len(masks))[:, None] >= len(masks)


def _window(height: int, width: int) -> Tensor:
    """Favours an image's middle, where its subject usually is."""
    rows, columns = ((torch.arange(side) + 0.5) / side - 0.5 for side in (height, width))
    return torch.exp(-CENTER_BIAS * (rows[:, None] ** 2 + columns**2)) if height > 1 else torch.ones(1, width)
