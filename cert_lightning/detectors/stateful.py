"""Detectors that compare each query with those before it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.detectors.base import Scorer, Scoring
from cert_lightning.query.benign import Benign


class Store(Protocol):
    def add(self, features: Any) -> None: ...

    def match(self, features: Any) -> Tensor:
        """Each row's score against all rows before it. The rows are then stored."""


@dataclass(eq=False)
class Stateful(Scoring):
    """Each attack has its own store, and all share the benign one.

    Args:
        capacity: The most queries that a store keeps. Beyond that it forgets the oldest.
        prefill: The number of benign inputs that are stored before any attack.
    """

    capacity: int = 50_000
    prefill: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.capacity > 0, f"a store's capacity must be at least 1, not {self.capacity}")
        require(0 <= self.prefill <= self.capacity, f"prefill must lie between 0 and the capacity, {self.capacity:,}")
        self.background: Any = None

    @abstractmethod
    def features(self, images: Tensor) -> Any: ...

    @abstractmethod
    def store(self) -> Store:
        """An empty store, which also looks in `background`."""

    @abstractmethod
    def gap(self, first: Any, second: Any) -> Tensor:
        """The distance between each row's features."""

    def equip(self, model: Callable[[Tensor], Tensor], benign: Benign) -> Benign:
        name = type(self).__name__
        require(self.prefill <= len(benign), f"{name}'s prefill is {self.prefill:,}, of {len(benign):,} benign inputs")
        if self.prefill:
            stored, benign = benign.split(self.prefill)
            background = self.store()
            for batch in stored.batches():
                background.add(self.features(batch))
            self.background, self.prefill = background, 0
        return benign

    def scorer(self) -> Scorer:
        store = self.store()
        return lambda queries: store.match(self.features(queries))
