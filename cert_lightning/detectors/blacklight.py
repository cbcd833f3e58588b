"""Blacklight (Li et al., 2022)."""

import hashlib
from collections import Counter, deque
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Literal

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.detectors.stateful import Stateful

Fingerprint = tuple[int, ...]
OWNERS = 16  # of one hash, the latest that are remembered. This bounds the cost of a look-up.
LARGE_IMAGE = 3 * 64 * 64


class FingerprintIndex:
    """Finds the most hashes that one stored fingerprint shares with a new one."""

    def __init__(self, capacity: int, background: "FingerprintIndex | None") -> None:
        self.capacity, self.background = capacity, background
        self.owners: dict[int, tuple[int, ...]] = {}
        self.stored: deque[Fingerprint] = deque()
        self.added = 0

    def add(self, features: list[Fingerprint]) -> None:
        owners = self.owners
        for fingerprint in features:
            number = (self.added,)
            for value in fingerprint:
                owners[value] = owners.get(value, ())[1 - OWNERS :] + number
            self.stored.append(fingerprint)
            self.added += 1
            if len(self.stored) > self.capacity:
                self._forget(self.added - len(self.stored), self.stored.popleft())

    def match(self, features: list[Fingerprint]) -> Tensor:
        scores, indices = [], (self, self.background) if self.background else (self,)
        for fingerprint in features:
            scores.append(max(index._shared(fingerprint) for index in indices))
            self.add([fingerprint])
        return torch.tensor(scores, dtype=torch.float32)

    def _shared(self, fingerprint: Fingerprint) -> int:
        return max(Counter(chain.from_iterable(filter(None, map(self.owners.get, fingerprint)))).values(), default=0)

    def _forget(self, oldest: int, fingerprint: Fingerprint) -> None:
        for value in fingerprint:
            owners = self.owners.pop(value)
            if owners := owners[owners[0] == oldest :]:
                self.owners[value] = owners


@dataclass(eq=False)
class Blacklight(Stateful):
    """Flags a query that shares more than `threshold` of its largest window hashes with an earlier one.

    Args:
        window: Values in each window. By default 20, and 50 for images larger than 64 x 64.
        step: The width of a level, on the scale of 0 to 255.
        hashes: The size of a fingerprint.
        hash: fast is a keyed polynomial over all windows at once. sha256 is the published one.
        key: Seeds the salt and the polynomial.
    """

    usual_threshold = 25

    window: int | None = None
    step: int = 50
    hashes: int = 50
    hash: Literal["fast", "sha256"] = "fast"
    key: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.hash in ("fast", "sha256"), f"Blacklight's hash must be fast or sha256, not {self.hash!r}")
        require(
            min(self.window or 1, self.step, self.hashes) > 0, "Blacklight's window, step and hashes must be positive"
        )

    def check_input(self, example: Tensor) -> None:
        super().check_input(example)
        require(example.numel() >= self._window(example.numel()), "the image is smaller than Blacklight's window")

    def store(self) -> FingerprintIndex:
        return FingerprintIndex(self.capacity, self.background)

    def features(self, images: Tensor) -> list[Fingerprint]:
        return [self._fingerprint(values) for values in images.flatten(1).numpy()]

    def gap(self, first: list[Fingerprint], second: list[Fingerprint]) -> Tensor:
        """The number of hashes that are not shared."""
        return torch.tensor([float(len({*one} - {*other})) for one, other in zip(first, second, strict=True)])

    def _window(self, size: int) -> int:
        return self.window or (20 if size <= LARGE_IMAGE else 50)

    def _fingerprint(self, values: NDArray[np.float32]) -> Fingerprint:
        salt, powers, inverse_powers = _keys(self.key, len(values))
        salted = values + salt
        levels = np.rint((salted - np.floor(salted)) * (255 / self.step)).astype(np.uint8)
        window = self._window(len(values))
        if self.hash == "fast":
            sums = np.cumulative_sum(levels * powers, include_initial=True)
            hashes = (sums[window:] - sums[:-window]) * inverse_powers[: len(sums) - window]
        else:
            digests = (hashlib.sha256(row.tobytes()).digest()[:8] for row in sliding_window_view(levels, window))
            hashes = np.frombuffer(b"".join(digests), ">u8")
        first = max(0, len(hashes) - self.hashes)
        largest = set(np.partition(hashes, first)[first:].tolist())
        return tuple(largest if len(largest) == self.hashes else np.unique(hashes)[-self.hashes :].tolist())


@lru_cache(4)
def _keys(key: int, size: int) -> tuple[NDArray[np.float32], NDArray[np.uint64], NDArray[np.uint64]]:
    """The salt, and the powers of an odd base modulo 2^64 with their inverses, which bring each window to place 0."""
    random = np.random.default_rng(key)
    base = int(random.integers(2**62)) * 8 % 2**64 + 5
    powers, inverses = np.full((size, 2), np.array([base, pow(base, -1, 2**64)], np.uint64)).cumprod(0).T.copy()
    return random.random(size, np.float32), powers, inverses * np.uint64(base)
