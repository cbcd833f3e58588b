"""Families of random directions, and what is known beforehand of how strongly a model feels each."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.linalg import block_diag
from torch import Generator, Tensor

Augmentation = Callable[[Tensor], Tensor]

TINY = 1e-20
TOP_EDGES = (1.15, 0.75)  # 1 is the highest frequency along an axis; above 1.15 lie the checkerboards
BAND_RATIO = 1.7
LOWEST_CYCLES = 4  # below about this many cycles across the input there is one band, and then the constant
GRATING_BANDS = 3  # the finest, where one frequency upsets a network more than a mixture does
COLOURS = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))  # brightness, red-blue, green-magenta
LAYER_EDGES = (3.4, 1.05)  # between fine, middle and coarse detail, in half cycles over the root of the side
LAYERS = len(LAYER_EDGES) + 1
CENTER_BIAS = 4
FOCUS = 0.2  # how strongly probes keep to where the direction is
CELLS = (3, 5, 8)  # regions along each side of an image
WARP = 0.1  # the most that an entry of a copy's affine map changes
FADE = 0.4  # the most contrast that a copy loses
MODULATION_PRIOR = (-0.2, 0.7)  # beside the best other family: for a random ray, and for the way to an example


class ProbeBasis:
    """Noise in each band and colour; then the input's own detail, and the direction's, scaled region by region.

    `prior` and `covariance` are of the logarithms of the sensitivities. A family that `starts` can give a first
    ray, and one that `turns` can probe around a ray. A signal is treated as an image of one channel and one row.
    """

    def __init__(self, clean: Tensor, generator: Generator, from_example: bool = False) -> None:
        self.clean, self.generator = clean, generator
        channels, height, width = (1, 1, *clean.shape)[-3:]
        self.size = height, width
        self.augmentations: list[Augmentation] = [self._warp_and_fade] if clean.ndim == 3 else []
        self.masks, self.layer_masks, self.window = _filters(height, width)
        self.colours = COLOURS if channels == len(COLOURS) else torch.eye(channels)
        self.noises = len(self.masks) * channels
        self.detail = self._layers(clean - clean.mean((-2, -1) if clean.ndim == 3 else 0, True)) * self.window

        has_detail = (self.detail.flatten(1).norm(dim=1) > 1e-4).numpy()
        self.starts = np.r_[[True] * self.noises, has_detail, [False] * LAYERS]
        self.turns = np.r_[self.starts[:-LAYERS], [True] * LAYERS]
        prior, self.covariance = _prior(len(self.masks), channels)
        self.prior = np.r_[prior, [MODULATION_PRIOR[from_example]] * LAYERS]

    def draw(self, families: NDArray[np.intp], near: Tensor | None = None) -> Tensor:
        """A unit vector from each of the families, which are in rising order. Probes are `near` a direction."""
        index = torch.from_numpy(families)
        noisy, layers = index[index < self.noises], index[index >= self.noises] - self.noises
        drawn = [self._noise(noisy, near)] if len(noisy) else []
        if len(layers):
            sources = (
                self.detail if near is None or layers[-1] < LAYERS else torch.cat([self.detail, self._layers(near)])
            )
            drawn.append(self._modulated(sources[layers]))
        return units(torch.cat(drawn)).view(-1, *self.clean.shape)

    def _noise(self, families: Tensor, near: Tensor | None) -> Tensor:
        bands, colours = families % len(self.masks), families // len(self.masks)
        window = self.window if near is None else self.window * self._energy(near).add_(0.1).pow_(FOCUS)
        spectrum = torch.randn(len(bands), *self.masks.shape[1:], dtype=torch.cfloat, generator=self.generator)
        masks = self.masks[bands] if near is not None else self._gratings(bands)
        patterns = torch.fft.irfft2(spectrum.mul_(masks), self.size).mul_(window)
        return patterns[:, None] * self.colours[colours][:, :, None, None]

    def _gratings(self, bands: Tensor) -> Tensor:
        """The bands' masks, with each fine one narrowed to a random frequency."""
        masks = self.masks[bands]
        chosen = torch.multinomial(masks.flatten(1), 1, generator=self.generator)
        gratings = torch.zeros_like(masks).flatten(1).scatter_(1, chosen, 1).view_as(masks)
        return gratings.where((bands >= len(self.masks) - GRATING_BANDS)[:, None, None], masks)

    def _layers(self, values: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(values.view(-1, *self.size))
        layers: Tensor = torch.fft.irfft2(spectrum * self.layer_masks[:, None], self.size)
        return layers

    def _modulated(self, layers: Tensor) -> Tensor:
        """Brightness and colour get gains of their own."""
        cells = self._cells(CELLS[int(torch.randint(len(CELLS), (), generator=self.generator))])
        gains = self._enlarge(torch.randn(len(layers), 2, *cells, generator=self.generator))
        brightness = layers.mean(1, keepdim=True)
        return (layers - brightness).mul_(gains[:, 1:]).addcmul_(brightness, gains[:, :1])

    def _energy(self, direction: Tensor) -> Tensor:
        """A smooth map, of mean 1, of where `direction` is strong."""
        energy = direction.view(1, -1, *self.size).square().sum(1, keepdim=True)
        coarse = F.adaptive_avg_pool2d(energy, self._cells(CELLS[1]))
        return self._enlarge(coarse / max(float(coarse.mean()), TINY))[0, 0]

    def _cells(self, side: int) -> tuple[int, int]:
        height, width = self.size
        return min(side, height), min(side if height > 1 else side**2, width)

    def _enlarge(self, coarse: Tensor) -> Tensor:
        return F.interpolate(coarse, self.size, mode="bilinear")

    def _warp_and_fade(self, images: Tensor) -> Tensor:
        warps = torch.eye(2, 3) + torch.empty(len(images), 2, 3).uniform_(-WARP, WARP, generator=self.generator)
        grid = F.affine_grid(warps, list(images.shape), align_corners=False)
        warped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return warped.lerp(self.clean.mean(), FADE * torch.rand(len(images), 1, 1, 1, generator=self.generator))


def units(rows: Tensor) -> Tensor:
    return F.normalize(rows.flatten(1), eps=TINY).view(rows.shape)


@lru_cache(4)
def _filters(height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """The masks over the spectrum of each band and each layer, and a window that favours an image's middle."""
    side = max(height, width)
    frequency = 2 * torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    edges = list(TOP_EDGES)
    while edges[-1] * side > 2 * LOWEST_CYCLES:
        edges.append(edges[-1] / BAND_RATIO)
    band = torch.bucketize(frequency, torch.tensor([0, *edges[::-1]]))
    bands = torch.stack([band == index for index in band.unique()]).float()
    blurred, coarse = (torch.exp(-side * (frequency / edge) ** 2) for edge in LAYER_EDGES)
    rows, columns = ((torch.arange(count) + 0.5) / count - 0.5 for count in (height, width))
    window = torch.exp(-CENTER_BIAS * (rows[:, None] ** 2 + columns**2)) if height > 1 else torch.ones(1, width)
    return bands, torch.stack([1 - blurred, blurred - coarse, coarse]), window


def _prior(bands: int, channels: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean for the noise and the input's detail, and the covariance of all families.

    Plain networks feel fine brightness and middling green-magenta most. Robust ones feel coarse patterns and the
    input's own detail, so the largest doubt is along that tilt. Neighbouring bands are alike.
    """
    band, colour = np.tile(np.arange(bands), channels), np.repeat(np.arange(channels), bands)
    pitch = band / max(bands - 1, 1)
    in_colour = -2.4 * np.maximum(pitch - 0.55, 0) - 0.3 * (colour == 1)
    mean = np.r_[np.where(colour == 0, 0.8 * (pitch - 0.8), in_colour), np.zeros(LAYERS)]

    kinship = 0.2 + 0.35 * np.equal.outer(colour > 0, colour > 0) + 0.15 * np.equal.outer(colour, colour)
    among_noises = kinship * np.exp(-np.abs(band[:, None] - band) / 3)
    among_layers = 0.3 + 0.1 * np.eye(LAYERS)
    tilt = np.r_[1.7 * (0.6 - pitch), [0.7] * LAYERS, np.zeros(LAYERS)]
    return mean, block_diag(among_noises, among_layers, among_layers) + np.outer(tilt, tilt)
