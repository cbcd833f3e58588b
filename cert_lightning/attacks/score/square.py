"""The Square attack (Andriushchenko, Croce, Flammarion and Hein, 2020)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count, pairwise, product
from types import EllipsisType

import numpy as np

from cert_lightning.attacks.score.base import ScoreAttack
from cert_lightning.attacks.vectors import TINY
from cert_lightning.core.streams import numpy_stream
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Array, Moves, stepwise

Window = tuple[EllipsisType, slice, slice]
HALVINGS = (11, 51, 201, 501, 1001, 2001, 4001, 6001, 8001)  # steps after which the squares' area halves


@dataclass
class Square(ScoreAttack):
    """Random search that redraws one square of the perturbation at a time. It is in NumPy, for speed on small squares.

    Args:
        area: The share of the image that the first squares cover.
    """

    needs_images = True

    area: float = 0.05

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        random, clean, linf = numpy_stream(problem.stream("attack")), problem.clean.numpy(), self.norm == "linf"
        offset = (self._stripes if linf else self._tiles)(clean, random)
        best, signs = (yield clean + offset), product((-self.epsilon, self.epsilon), repeat=len(clean))
        colours = list(np.array(list(signs), np.float32)[:, :, None, None])
        for side, steps in self._schedule(*clean.shape[1:]):
            chosen = random.integers(len(colours), size=steps).tolist()
            for window, colour in zip(_windows(clean, side, steps, random), chosen, strict=True):
                if linf:
                    candidate = _repainted(offset, window, colours[colour])
                else:
                    candidate = self._move_mass(clean, offset, window, side, random)
                if (margin := (yield clean + candidate)) > best:
                    offset, best = candidate, margin

    def _schedule(self, height: int, width: int) -> Iterator[tuple[int, int]]:
        """The squares' side, and for how many steps it holds."""
        for halvings, (start, end) in enumerate(pairwise(chain([0], HALVINGS, count(HALVINGS[-1] + 1000, 1000)))):
            side = round(math.sqrt(self.area / 2 ** min(halvings, len(HALVINGS)) * height * width))
            yield min(max(side, 1) if self.norm == "linf" else max(side, 3) | 1, height, width), end - start

    def _stripes(self, clean: Array, random: np.random.Generator) -> Array:
        return np.zeros_like(clean) + self.epsilon * _signs(random, len(clean), 1, clean.shape[2])

    def _tiles(self, clean: Array, random: np.random.Generator) -> Array:
        offset, (height, width) = np.zeros_like(clean), clean.shape[1:]
        side = max(1, min(height, width) // 5)
        for top, left in product(*(range(length % side // 2, length - side + 1, side) for length in (height, width))):
            offset[:, top : top + side, left : left + side] = _dipole(side, random) * _signs(random, len(clean), 1, 1)
        return offset * np.float32(self.epsilon / np.linalg.norm(offset))

    def _move_mass(self, clean: Array, offset: Array, into: Window, side: int, random: np.random.Generator) -> Array:
        """Empty one square, and put its mass, with whatever clipping has freed, into another."""
        candidate = np.clip(clean + offset, 0, 1) - clean
        spare = max(self.epsilon**2 - float(np.vdot(candidate, candidate)), 0) / len(clean)
        (emptied,) = _windows(offset, side, 1, random)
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


def _windows(image: Array, side: int, count: int, random: np.random.Generator) -> Iterator[Window]:
    tops, lefts = (random.random((2, count)) * (np.array(image.shape[1:])[:, None] - side + 1)).astype(int).tolist()
    return ((..., slice(top, top + side), slice(left, left + side)) for top, left in zip(tops, lefts, strict=True))


def _repainted(offset: Array, window: Window, colour: Array) -> Array:
    """No query is spent on no change."""
    candidate = offset.copy()
    square = candidate[window]
    before, square[...] = square.tobytes(), colour
    if square.tobytes() == before:
        square *= -1
    return candidate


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
