"""The first stage: rays of every kind compete, at a length that follows the answers."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.arms import Arms
from cert_lightning.attacks.certifiable.guided.scout import Ray, Scout
from cert_lightning.attacks.vectors import TINY, unit
from cert_lightning.query.attack import Steps

ROUND = 8
GROWTH = 1.8  # of the length in each round, until a ray wins
WIN_RATE = 0.25  # the share of rays that the length is then steered to let win
GAIN = 1.1
LEARNING_RATE = 1.3
KEPT_WINS = 12
BLEND = 0.4


class Race:
    """A ray wins by meeting the goal `repeats` times running."""

    def __init__(self, scout: Scout, arms: Arms, repeats: int, length: float) -> None:
        self.scout, self.arms, self.repeats, self.length = scout, arms, repeats, length
        self.wins: list[tuple[Ray, int]] = []  # the shortest first, each with the label that it gave
        self.budget = scout.remaining()

    def run(self, queries: int, patience: int) -> Steps[Ray | None]:
        """Go on until the race has taken `queries` in all, or `patience` while no ray has won."""
        while self.budget - self.scout.remaining() + ROUND <= (queries if self.wins else patience):
            yield from self._round()
        return _blend(self.wins) if self.wins else None

    def _round(self) -> Steps[None]:
        scout, drawn = self.scout, self.arms.for_rays(ROUND)
        offsets = _offsets(scout, self.arms, drawn, self.length)
        labels, won = yield from scout.contest(scout.domain.clip(scout.clean + offsets), self.repeats)
        self.arms.reward(drawn, won, LEARNING_RATE)
        for row in np.flatnonzero(won):
            self.wins.append((Ray(unit(offsets[row]), float(offsets[row].norm())), int(labels[row])))
        self.wins = sorted(self.wins, key=lambda win: win[0].length)[:KEPT_WINS]
        length = self.length * (math.exp(GAIN * (WIN_RATE - won.mean())) if self.wins else GROWTH)
        self.length = max(length, scout.noise.width) if length <= 2 * scout.diameter else scout.first_length


def _offsets(scout: Scout, arms: Arms, drawn: NDArray[np.intp], length: float) -> Tensor:
    bands = drawn[drawn < arms.bands]
    offsets = [arms.textures.draw(bands) * length] if len(bands) else []
    for arm in drawn[len(bands) :]:
        way = arms.examples[arm] - scout.clean
        offsets.append(way[None] * min(1, length / max(float(way.norm()), TINY)))
    return torch.cat(offsets)


def _blend(wins: list[tuple[Ray, int]]) -> Ray:
    """The shortest ray, bent toward the other short ones that gave the same label."""
    (best, label), *others = wins
    direction = best.direction.clone()
    for ray, other_label in others:
        if other_label == label:
            direction += BLEND * (best.length / max(ray.length, TINY)) ** 2 * ray.direction
    return Ray(unit(direction), best.length)
