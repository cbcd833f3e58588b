"""SEAT (Zhang, Chen and Wagner, 2021), which counts an account's pairs of similar queries."""

import math
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor

from cert_lightning.core.errors import require
from cert_lightning.detectors.neighbors import StatefulDetection
from cert_lightning.query.benign import Benign
from cert_lightning.query.guards import Watcher


@dataclass(eq=False)
class SEAT(StatefulDetection):
    """Flags the query that brings an account to so many pairs nearer than `threshold`, and then counts afresh.

    Args:
        encoder: A shipped name or a weights file. Images are resized for it.
        pairs: The near pairs at which it flags.
        ban_after: The flags at which the account is banned.
    """

    usual_threshold = 0.44

    neighbors: int = field(default=1, init=False)
    encoder: str = "cifar10-seat-encoder"
    pairs: int = 50
    ban_after: int | None = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.pairs >= 1, f"SEAT's pairs must be at least 1, not {self.pairs}")

    def calibrate(self, inputs: Benign, rate: float) -> float:
        """An account of 1 / rate queries holds 1 / (2 rate^2) pairs, of which `pairs` may be near."""
        share = min(0.5, 2 * self.pairs * rate**2)
        least = math.ceil(math.sqrt(2 / share)) + 1
        require(
            len(inputs) >= least,
            f"calibrating SEAT to a false-positive rate of {rate:g} and measuring it takes {2 * least:,} benign inputs",
        )
        distances = torch.pdist(torch.cat([self.features(batch)[:, :-1] for batch in inputs.batches()]))
        return float(distances.kthvalue(max(1, math.floor(share * len(distances)))).values)

    def watch(self, generator: Generator) -> Watcher:
        store, pairs = self.store(), 0

        def watcher(queries: Tensor) -> Tensor:
            nonlocal pairs
            features, flags, start = self.features(queries), torch.zeros(len(queries), dtype=torch.bool), 0
            while start < len(queries):
                counts = pairs + self.flags(store.to_earlier(features[start:])).sum(1).cumsum(0)
                if counts[-1] < self.pairs:
                    store.add(features[start:])
                    pairs = int(counts[-1])
                    break
                start += int((counts < self.pairs).sum()) + 1
                flags[start - 1], store.added, pairs = True, 0, 0
            return flags

        return watcher
