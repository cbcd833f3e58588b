"""The Square attack (Andriushchenko, Croce, Flammarion and Hein, 2020)."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, product

import numpy as np
import torch
from numpy.typing import NDArray

from cert_lightning.attacks.score.base import ScoreAttack, margin
from cert_lightning.attacks.vectors import TINY
from cert_lightning.core.streams import numpy_stream
from cert_lightning.query.attack import Problem, Steps

Array = NDArray[np.float32]
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # steps after which the squares' area halves


@dataclass
class Square(ScoreAttack):
    """Random search that redraws one square of the perturbation at a time. It is in NumPy, for speed on small squares.

    Args:
        area: The share of the image that the first squares cover.
    """

    needs_images = True

    area: float = 0.05

    def run(self, problem: Problem) -> Steps[None]:
        random, clean, linf = numpy_stream(problem.stream("attack")), problem.clean.numpy(), self.norm == "linf"
        height, width = clean.shape[1:]
        offset = (self._stripes if linf else self._tiles)(clean, random)
        best = yield from margin(problem, torch.from_numpy(clean + offset))
        for step in count():
            area = self.area / 2 ** bisect_left(HALVINGS, step) * height * width
            side = min(max(round(area**0.5), 1) if linf else max(round(area**0.5), 3) | 1, height, width)
            candidate = self._repaint(offset, side, random) if linf else self._move_mass(clean, offset, side, random)
            if (value := (yield from margin(problem, torch.from_numpy(clean + candidate)))) > best:
                offset, best = candidate, value

    def _stripes(self, clean: Array, random: np.random.Generator) -> Array:
        return np.zeros_like(clean) + self.epsilon * _signs(random, len(clean), 1, clean.shape[2])

    def _repaint(self, offset: Array, side: int, random: np.random.Generator) -> Array:
        candidate, window = offset.copy(), _window(offset, side, random)
        candidate[window] = self.epsilon * _signs(random, len(offset), 1, 1)
        if np.array_equal(candidate[window], offset[window]):  # no query is spent on no change
            candidate[window] *= -1
        return candidate

    def _tiles(self, clean: Array, random: np.random.Generator) -> Array:
        offset, (height, width) = np.zeros_like(clean), clean.shape[1:]
        side = max(1, min(height, width) // 5)
        for top, left in product(*(range(length % side // 2, length - side + 1, side) for length in (height, width))):
            offset[:, top : top + side, left : left + side] = _dipole(side, random) * _signs(random, len(clean), 1, 1)
        return offset * np.float32(self.epsilon / np.linalg.norm(offset))

    def _move_mass(self, clean: Array, offset: Array, side: int, random: np.random.Generator) -> Array:
        """Empty one square, and put its mass, with whatever clipping has freed, into another."""
        candidate = np.clip(clean + offset, 0, 1) - clean
        spare = max(self.epsilon**2 - float(np.vdot(candidate, candidate)), 0) / len(clean)
        into, emptied = _window(offset, side, random), _window(offset, side, random)
        old = candidate[into].copy()
        candidate[into] = 0
        mass = _energy(old) + _energy(candidate[emptied]) + spare
        candidate[emptied] = 0
        shape = _dipole(side, random) * _signs(random, len(clean), 1, 1) + old / np.sqrt(_energy(old) + TINY)
        candidate[into] = shape * np.sqrt(mass / (_energy(shape) + TINY))
        return candidate


def _signs(random: np.random.Generator, *shape: int) -> Array:
    signs: Array = np.copysign(np.float32(1), random.random(shape, dtype=np.float32) - 0.5)
    return signs


def _window(image: Array, side: int, random: np.random.Generator) -> tuple[slice, slice, slice]:
    top, left = (int(random.random() * (length - side + 1)) for length in image.shape[1:])
    return slice(None), slice(top, top + side), slice(left, left + side)


def _energy(patch: Array) -> Array:
    energy: Array = np.square(patch).sum((1, 2), keepdims=True)
    return energy


def _dipole(side: int, random: np.random.Generator) -> Array:
    return _upright_dipole(side).T if random.random() < 0.5 else _upright_dipole(side)


@lru_cache(32)
def _upright_dipole(side: int) -> Array:
    """A peak above a trough, of unit length together. Each falls off in nested rectangles."""

    def peak(height: int) -> Array:
        rings = np.maximum.outer(abs(np.arange(height) - height // 2), abs(np.arange(side) - side // 2))
        heights = np.cumsum(1 / np.arange(side // 2 + 1, 0, -1) ** 2)[::-1][rings]
        normalised: Array = (heights / (np.linalg.norm(heights) or 1)).astype(np.float32)
        return normalised

    dipole = np.concatenate([peak(side // 2), -peak(side - side // 2)])
    return dipole / np.float32(np.linalg.norm(dipole))
