"""The first stage: rays of every kind compete, at a length that follows the answers."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.arms import Arms
from cert_lightning.attacks.certifiable.guided.scout import Ray, Scout
from cert_lightning.attacks.certifiable.guided.vectors import TINY, unit
from cert_lightning.query.attack import Steps

ROUND = 8
FIRST_LENGTH = 0.034  # as a share of the input space's diameter
GROWTH = 1.8  # of the length in each round, until a ray wins
WIN_RATE = 0.25  # the share of rays that the length is then steered to let win
GAIN = 1.1
LEARNING_RATE = 1.3
KEPT_WINS = 12
BLEND = 0.4


def race(scout: Scout, arms: Arms, repeats: int, queries: int, patience: int) -> Steps[Ray | None]:
    """A short ray that met the goal `repeats` times running. It takes `queries`, or `patience` to find any."""
    length, budget = FIRST_LENGTH * scout.diameter, scout.remaining()
    wins: list[tuple[Ray, int]] = []
    while budget - scout.remaining() + ROUND <= (queries if wins else patience):
        drawn = arms.draw(ROUND, examples=True)
        offsets = _offsets(scout, arms, drawn, length)
        centers = scout.domain.clip(scout.clean + offsets)
        labels = yield from scout.labels(centers)
        won = scout.goal.met(labels).numpy()
        for _ in range(repeats - 1):
            if 0 < won.sum() <= scout.remaining():
                won[won.nonzero()] = scout.goal.met((yield from scout.labels(centers[won]))).numpy()
        arms.reward(drawn, won, LEARNING_RATE)
        wins += [(Ray(unit(offsets[row]), float(offsets[row].norm())), int(labels[row])) for row in np.flatnonzero(won)]
        wins = sorted(wins, key=lambda win: win[0].length)[:KEPT_WINS]
        length = max(length * (math.exp(GAIN * (WIN_RATE - won.mean())) if wins else GROWTH), scout.noise.width)
        if length > 2 * scout.diameter:
            length = FIRST_LENGTH * scout.diameter
    return _blend(wins) if wins else None


def _offsets(scout: Scout, arms: Arms, drawn: NDArray[np.intp], length: float) -> Tensor:
    def along(arm: int) -> Tensor:
        if arm in arms.guides:
            return arms.guides[arm].ray(length) * length
        way = arms.examples[arm] - scout.clean
        return way * min(1, length / max(float(way.norm()), TINY))

    bands, others = drawn[drawn < arms.bands], drawn[drawn >= arms.bands].tolist()
    offsets = {arm: along(arm)[None] for arm in dict.fromkeys(others)}
    textures = [arms.textures.draw(bands) * length] if len(bands) else []
    return torch.cat(textures + [offsets[arm] for arm in others])


def _blend(wins: list[tuple[Ray, int]]) -> Ray:
    """The shortest ray, bent toward the other short ones that gave the same label."""
    (best, label), *others = wins
    direction = best.direction.clone()
    for ray, other_label in others:
        if other_label == label:
            direction += BLEND * (best.length / max(ray.length, TINY)) ** 2 * ray.direction
    return Ray(unit(direction), best.length)
