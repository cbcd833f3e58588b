"""SparseEvo (Vo, Abbasnejad and Ranasinghe, 2022)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cert_lightning.attacks.label.sparse import SparseAttack
from cert_lightning.core.errors import require
from cert_lightning.core.streams import numpy_stream
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

FOUNDER_RESETS = 0.004  # the share of the pixels that a founder gives back
FOUNDER_TRIES = 20


@dataclass
class SparseEvo(SparseAttack):
    """Evolves sets of the pixels to take from a misclassified start.

    Args:
        population: The number of sets.
        mutation: The share of a child's pixels that it gives back.
    """

    population: int = 10
    mutation: float = 0.04

    def __post_init__(self) -> None:
        require(self.population >= 3 and 0 < self.mutation < 1, "SparseEvo needs population >= 3 and 0 < mutation < 1")

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        random, shape = numpy_stream(problem.stream("attack")), problem.clean.shape
        pixels = math.prod(shape[-2:])
        clean, start = (
            image.numpy().reshape(-1, pixels)
            for image in (problem.clean, (yield from self.start(problem, problem.stream("noisy start"))))
        )
        costs = np.square(start - clean).sum(0)

        def cost(taken: NDArray[np.bool_]) -> Moves[float]:
            works = yield np.where(taken, start, clean).reshape(shape)
            return float(costs @ taken) if works else math.inf

        def thinned(taken: NDArray[np.bool_], share: float) -> NDArray[np.bool_]:
            kept, indices = taken.copy(), np.flatnonzero(taken)
            kept[random.permutation(indices)[: math.ceil(share * len(indices))]] = False
            return kept

        sets, fitness = np.tile(costs > 0, (self.population, 1)), np.full(self.population, float(costs.sum()))
        for member in range(self.population):
            for _ in range(FOUNDER_TRIES):
                if (value := (yield from cost(founder := thinned(sets[member], FOUNDER_RESETS)))) < math.inf:
                    sets[member], fitness[member] = founder, value
                    break
        while True:
            order = fitness.argsort()
            first, second = sets[random.permutation(order[1:])[:2]]
            # The best set's pixels, where a uniform crossover of two others has them too.
            child = thinned(sets[order[0]] & np.where(random.random(pixels) < 0.5, first, second), self.mutation)
            if (value := (yield from cost(child))) < fitness[order[-1]]:
                sets[order[-1]], fitness[order[-1]] = child, value
