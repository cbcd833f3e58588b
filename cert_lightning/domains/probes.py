"""Families of random directions, and what is known beforehand of how strongly a model feels each."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.linalg import block_diag
from torch import Generator, Tensor

from cert_lightning.core.arrays import TINY, Arrays, Values
from cert_lightning.core.streams import rough_normal, stream_on

Augmentation = Callable[[Tensor], Tensor]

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
LONGEST_MATRIX = 1024  # up to this side, two products resize an image more quickly than torch does
MODULATION_PRIOR = (-0.2, 0.7)  # beside the best other family: for a random ray, and for the way to an example


class ProbeBasis:
    """Noise in each band and colour; then the input's own detail, and the direction's, scaled region by region.

    `prior` and `covariance` are of the logarithms of the sensitivities. A family that `starts` can give a first
    ray, and one that `turns` can probe around a ray. A signal is treated as an image of one channel and one row.
    """

    def __init__(self, clean: Tensor, generator: Generator, from_example: bool = False) -> None:
        """Probes are drawn where `clean` is. The `generator` is the host's."""
        self.clean, self.seeds, self.generator = clean, generator, stream_on(clean.device, generator)
        channels, height, width = (1, 1, *clean.shape)[-3:]
        self.size = height, width
        self.augmentations: list[Augmentation] = [self._warp_and_fade] if clean.ndim == 3 else []
        self.arrays = arrays = Arrays.like(clean)
        self.masks, self.layer_masks, self.window = map(arrays.of, _filters(height, width, clean.device))
        self.bands = len(self.masks)
        self.noises = self.bands * channels
        colours = COLOURS if channels == len(COLOURS) else torch.eye(channels)
        self.colours = arrays.of(colours.repeat_interleave(self.bands, 0)[:, :, None])  # of each family
        centered = arrays.of(clean - clean.mean((-2, -1) if clean.ndim == 3 else 0, True))
        self.detail = self._layers(centered, self.layer_masks) * self.window

        has_detail = (arrays.norms(self.detail.reshape(LAYERS, -1))[:, 0] > 1e-4).tolist()
        self.starts = np.r_[[True] * self.noises, has_detail, [False] * LAYERS]
        self.turns = np.r_[self.starts[:-LAYERS], [True] * LAYERS]
        prior, self.covariance = _prior(self.bands, channels)
        self.prior = np.r_[prior, [MODULATION_PRIOR[from_example]] * LAYERS]

    def draw(self, families: list[int], near: Values | None = None) -> Values:
        """A flat unit vector from each of the families, which are in rising order. Probes are `near` a direction."""
        noisy = [family for family in families if family < self.noises]
        layers = [family - self.noises for family in families[len(noisy) :]]
        shape = len(families), self.colours.shape[1], *self.size
        drawn = self.arrays.library.empty(shape, dtype=self.window.dtype, device=self.window.device)
        if noisy:
            self._noise(noisy, near, drawn[: len(noisy)])
        if layers:
            self._modulated(layers, near, drawn[len(noisy) :])
        return drawn.reshape(len(families), -1)

    def _noise(self, families: list[int], near: Values | None, drawn: Values) -> None:
        arrays, bands = self.arrays, [family % self.bands for family in families]
        spectrum = self._normal(len(bands), *self.masks.shape[1:], sigma=math.sqrt(0.5))
        spectrum *= self._gratings(bands) if near is None else arrays.picked(self.masks, bands)
        patterns = arrays.fft.irfft2(spectrum.view(arrays.library.complex64)[..., 0], self.size)
        patterns *= self.window if near is None else (self._energy(near) + 0.1) ** FOCUS * self.window
        patterns = patterns.reshape(len(bands), 1, -1)
        colours = arrays.picked(self.colours, families) / arrays.norms(patterns)
        arrays.library.multiply(patterns, colours, out=drawn.reshape(*drawn.shape[:2], -1))

    def _gratings(self, bands: list[int]) -> Values:
        """The bands' masks, with each fine one narrowed to a random frequency."""
        masks = self.arrays.tensor(self.arrays.picked(self.masks, bands))
        weights = masks[..., 0].flatten(1)
        chosen = weights.div(torch.empty_like(weights).exponential_(generator=self.generator)).argmax(1, True)
        gratings = torch.zeros_like(weights).scatter_(1, chosen, 1).view(*masks.shape[:-1], 1)
        for row, band in enumerate(bands):
            if band >= self.bands - GRATING_BANDS:
                masks[row] = gratings[row]
        return self.arrays.of(masks)

    def _layers(self, values: Values, masks: Values) -> Values:
        return self.arrays.fft.irfft2(self.arrays.fft.rfft2(values.reshape(-1, *self.size)) * masks, self.size)

    def _modulated(self, layers: list[int], near: Values | None, drawn: Values) -> None:
        """The input's layers, and after them the direction's. Brightness and colour get gains of their own."""
        arrays, sources = self.arrays, dict(enumerate(self.detail))
        if wanted := sorted({layer - LAYERS for layer in layers if layer >= LAYERS}):
            found = self._layers(near, arrays.picked(self.layer_masks, wanted))
            sources |= {LAYERS + layer: values for layer, values in zip(wanted, found, strict=True)}
        arrays.library.stack([sources[layer] for layer in layers], out=drawn)
        cells = self._cells(CELLS[int(torch.randint(len(CELLS), (), generator=self.seeds))])
        gains = self._resized(self._normal(len(layers), 2, *cells), self.size, "bilinear")
        brightness = drawn.sum(1)[:, None] * ((gains[:, :1] - gains[:, 1:]) / drawn.shape[1])
        drawn *= gains[:, 1:]
        drawn += brightness
        arrays.units(drawn.reshape(len(layers), -1))

    def _energy(self, direction: Values) -> Values:
        """A smooth map, of mean 1, of where `direction` is strong."""
        cells = self._cells(CELLS[1])
        coarse = self._resized((direction * direction).reshape(1, -1, *self.size), cells, "area").sum(1)[None]
        return self._resized(coarse * (math.prod(cells) / (coarse.sum() + TINY)), self.size, "bilinear")[0, 0]

    def _normal(self, *shape: int, sigma: float = 1.0) -> Values:
        return self.arrays.of(rough_normal(shape, sigma, self.generator))

    def _cells(self, side: int) -> tuple[int, int]:
        height, width = self.size
        return min(side, height), min(side if height > 1 else side**2, width)

    def _resized(self, images: Values, size: tuple[int, int], mode: str) -> Values:
        if max(self.size) > LONGEST_MATRIX:
            return self.arrays.of(F.interpolate(self.arrays.tensor(images), size, mode=mode))
        rows, columns = (_resizing(*sides, mode, self.arrays) for sides in zip(images.shape[2:], size, strict=True))
        return rows.T @ (images @ columns)

    def _warp_and_fade(self, images: Tensor) -> Tensor:
        changes = images.new_empty(len(images), 2, 3).uniform_(-WARP, WARP, generator=self.generator)
        grid = F.affine_grid(changes + torch.eye(2, 3, device=images.device), list(images.shape), align_corners=False)
        warped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        fades = FADE * images.new_empty(len(images), 1, 1, 1).uniform_(generator=self.generator)
        return warped.lerp(self.clean.mean(), fades)


@lru_cache(64)
def _resizing(before: int, after: int, mode: str, arrays: Arrays) -> Values:
    """The matrix that resizes one axis."""
    return arrays.of(F.interpolate(torch.eye(before)[None, None], (before, after), mode=mode)[0, 0])


@lru_cache(4)
def _filters(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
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
    both_parts, layers = torch.stack([bands, bands], -1), torch.stack([1 - blurred, blurred - coarse, coarse])[:, None]
    return both_parts.to(device), layers.to(device, torch.cfloat), window.to(device)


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
