"""A bounded store of feature vectors, searched in full."""

from collections.abc import Callable

import torch
from torch import Tensor

from cert_lightning.core.errors import require

Distances = Callable[[Tensor, Tensor], Tensor]  # from each row of the first to each column of the second


class VectorStore:
    """A score is the mean distance to the nearest `neighbors`, and infinite until there are that many."""

    def __init__(self, distances: Distances, neighbors: int, capacity: int, background: "VectorStore | None") -> None:
        self.distances, self.neighbors, self.capacity, self.background = distances, neighbors, capacity, background
        self.columns: Tensor | None = None  # a ring, which grows by doubling
        self.added = 0

    def add(self, features: Tensor) -> None:
        features = features[-self.capacity :]
        room = 0 if self.columns is None else self.columns.shape[1]
        if self.columns is None or room < min(self.added + len(features), self.capacity):
            grown = features.new_empty(features.shape[1], min(2 * (self.added + len(features)), self.capacity))
            if self.columns is not None:
                grown[:, :room] = self.columns
            self.columns = grown
        self._check(features)
        self.columns[:, (self.added + torch.arange(len(features))) % self.capacity] = features.T
        self.added += len(features)

    def match(self, features: Tensor) -> Tensor:
        scores = self.peek(features)
        self.add(features)
        return scores

    def peek(self, features: Tensor) -> Tensor:
        """The scores that `match` would give, with nothing stored."""
        distances = self.to_earlier(features)
        return distances.amin(1) if self.neighbors == 1 else distances.topk(self.neighbors, largest=False)[0].mean(1)

    def to_earlier(self, features: Tensor) -> Tensor:
        """Each row's distances to all rows before it, padded with infinity."""
        count = len(features)
        found = [torch.full((count, self.neighbors), torch.inf)]
        if count > 1:
            not_earlier = torch.ones(count, count, dtype=torch.bool).triu_()
            found.append(self.distances(features, features.T).masked_fill_(not_earlier, torch.inf))
        for store in (self, self.background):
            if store and store.added and store.columns is not None:
                store._check(features)
                found.append(self.distances(features, store.columns[:, : store.added]))
        return torch.cat(found, 1)

    def _check(self, features: Tensor) -> None:
        fits = self.columns is None or len(self.columns) == features.shape[1]
        require(fits, "this detector cannot compare images of different sizes: set data.size")


def with_square(vectors: Tensor) -> Tensor:
    """Each vector and its squared length, as `euclidean` takes them."""
    return torch.cat([vectors, vectors.square().sum(1, keepdim=True)], 1)


def euclidean(rows: Tensor, columns: Tensor) -> Tensor:
    weights = torch.cat([-2 * rows[:, :-1], torch.ones(len(rows), 1)], 1)
    return torch.addmm(rows[:, -1:], weights, columns).clamp_(min=0).sqrt_()
