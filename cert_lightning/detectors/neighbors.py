"""Detectors that measure l2 distances between features."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from cert_lightning.core.errors import require
from cert_lightning.detectors.stateful import Stateful
from cert_lightning.detectors.vector_store import VectorStore, euclidean, with_square
from cert_lightning.models.auxiliary import Auxiliary
from cert_lightning.query.guards import Watcher


@dataclass(eq=False)
class _Euclidean(Stateful):
    """Flags a query whose features are nearer than `threshold` to those of earlier queries.

    Args:
        neighbors: The number of nearest stored queries whose distances are averaged.
    """

    sign = -1

    neighbors: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.neighbors <= self.capacity, f"neighbors must lie between 1 and the capacity, {self.capacity}")

    def store(self) -> VectorStore:
        return VectorStore(euclidean, self.neighbors, self.capacity, self.background)

    def gap(self, first: Tensor, second: Tensor) -> Tensor:
        return (first - second)[:, :-1].norm(dim=1)


@dataclass(eq=False)
class NearestNeighbor(_Euclidean):
    """Compares images that are averaged down to a few pixels, which removes most noise.

    Args:
        side: The side of the averaged image. Distances are root mean squares over its values.
    """

    usual_threshold = 0.04

    side: int = 8

    def features(self, images: Tensor) -> Tensor:
        pooled = F.adaptive_avg_pool2d(images, self.side).flatten(1) - 0.5
        return with_square(pooled / pooled.shape[1] ** 0.5)


@dataclass(eq=False)
class StatefulDetection(_Euclidean):
    """Compares learnt embeddings, and empties the user's store at each flag (Chen, Carlini and Wagner, 2020).

    Args:
        encoder: A shipped name or a weights file. Images are resized for it.
    """

    usual_threshold = 1.44

    neighbors: int = 50
    encoder: str = "cifar10-similarity-encoder"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.auxiliary = Auxiliary(self.encoder)

    def to(self, device: torch.device) -> None:
        self.auxiliary.to(device)

    def features(self, images: Tensor) -> Tensor:
        size = self.auxiliary.original.architecture.size
        if images.shape[2:] != (size, size):
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        return with_square(self.auxiliary(images.expand(-1, 3, -1, -1)))

    def watch(self, generator: Generator) -> Watcher:
        store = self.store()

        def watcher(queries: Tensor) -> Tensor:
            features, flags, start = self.features(queries), torch.zeros(len(queries), dtype=torch.bool), 0
            while start < len(queries):
                hits = self.flags(store.peek(features[start:])).nonzero()
                if not len(hits):
                    store.add(features[start:])
                    break
                start += int(hits[0]) + 1
                flags[start - 1], store.added = True, 0
            return flags

        return watcher
