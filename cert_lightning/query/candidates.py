"""The few queries, of all that fooled the model, among which the referee chooses an example."""

from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from cert_lightning.core.arrays import Values

RUNGS = (0, 0.001, 0.02, 0.1, 0.3, 1, 3)  # how much farther than the nearest, as a share of its distance
PROMISING = 3
REPEATS = attrgetter("repeats")


@dataclass(eq=False, slots=True)
class Candidate:
    values: Values
    distance: float
    number: int  # among the attack's queries
    repeats: int = 0  # the billed re-checks in which it fooled the model again

    @property
    def example(self) -> Tensor:
        return torch.as_tensor(self.values)


class Candidates:
    """The nearest query is the most fragile, and on a random model the luckiest. So others are kept beside it."""

    def __init__(self) -> None:
        self.ladder: list[Candidate] = []  # earlier nearest ones, farthest first, and at most one on each rung
        self.promising: list[Candidate] = []  # those with the most repeats, and then the latest

    def add(self, queries: Values, distances: dict[int, float], earlier_queries: int) -> Candidate:
        """Consider the rows that have a distance. Returns the farthest, which is the likeliest to fool it again."""

        def candidate(row: int) -> Candidate:
            values = queries[row].copy() if isinstance(queries, np.ndarray) else queries[row].clone()
            return Candidate(values, distances[row], earlier_queries + row + 1)

        near, far = min(distances, key=distances.__getitem__), max(distances, key=distances.__getitem__)
        farthest = candidate(far)
        self.promising = [farthest, *sorted(self.promising, key=REPEATS, reverse=True)[:PROMISING]]
        if not self.ladder or distances[near] < self.ladder[-1].distance:
            self._climb(farthest if near == far else candidate(near))
        return farthest

    def nearest_first(self) -> list[Candidate]:
        return sorted(dict.fromkeys([*self.promising, *self.ladder]), key=lambda each: each.distance)

    def _climb(self, nearest: Candidate) -> None:
        """Each rung keeps its oldest, which moves up as the nearest improves."""
        rungs: dict[int, Candidate] = {}
        tops = [nearest.distance * (1 + excess) for excess in RUNGS]
        for each in [*self.ladder, nearest]:
            rungs.setdefault(bisect_left(tops, each.distance), each)
        self.ladder = list(rungs.values())
