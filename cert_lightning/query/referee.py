"""Judges an attack from outside its budget."""

import math

import torch
from torch import Tensor

from cert_lightning.certify.sampler import chunks
from cert_lightning.query.attack import Norm
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.scheduler import Job
from cert_lightning.query.target import labels_of, same_outputs

FIRST_DRAWS = 3
RANDOM_DRAWS = 40
ROUNDING_SLACK = 1e-6  # lets a point projected onto the radius in float32 count as within it


class Referee:
    def __init__(self, oracle: Oracle, clean: Tensor, norm: Norm) -> None:
        self.oracle, self.clean, self.norm = oracle, clean, norm
        self.random = any(defense.random for defense in oracle.defenses)
        self.best: Tensor | None = None
        self.best_distance = math.inf
        self.trace: list[tuple[int, float]] = []  # the query count and distance of each improvement

    def distances(self, inputs: Tensor) -> Tensor:
        offsets = inputs - self.clean
        if self.norm == "l0":
            return (offsets.any(1) if offsets.ndim == 4 else offsets).flatten(1).count_nonzero(1).float()
        return offsets.flatten(1).abs_().amax(1) if self.norm == "linf" else offsets.flatten(1).norm(dim=1)

    def observe(self, received: Tensor, fooled: Tensor) -> None:
        """Keep the nearest query that fooled the model."""
        distance, index = self.distances(received).masked_fill_(~fooled, math.inf).min(0)
        if distance < self.best_distance:
            self.best, self.best_distance = received[index].clone(), float(distance)
            self.trace.append((self.oracle.ledger.queries - len(received) + int(index) + 1, self.best_distance))

    def redraw(self, example: Tensor) -> Job[Tensor]:
        """The labels of fresh queries of one input: a few, or many once the model is known to be random."""
        outputs = yield from self._repeat(example, FIRST_DRAWS)
        self.random |= not same_outputs(outputs, outputs[:1])
        if self.random:
            outputs = torch.cat([outputs, (yield from self._repeat(example, RANDOM_DRAWS - FIRST_DRAWS))])
        return labels_of(outputs)

    def _repeat(self, example: Tensor, count: int) -> Job[Tensor]:
        outputs = []
        for rows in chunks(count, example):
            outputs.append((yield from self.oracle.consult(example.expand(rows, *example.shape).clone())))
        return torch.cat(outputs)


def within(distance: float, epsilon: float | None) -> bool:
    return epsilon is None or distance <= epsilon * (1 + ROUNDING_SLACK) + ROUNDING_SLACK
