"""The first stage: rays of every kind compete, at a length that follows the answers."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.bandit import Bandit
from cert_lightning.attacks.certifiable.guided.rays import Ray, Rays
from cert_lightning.attacks.vectors import TINY, unit
from cert_lightning.query.attack import Steps


class Initialization:
    """A ray wins by meeting the goal `repeats` times running."""

    def __init__(self, rays: Rays, bandit: Bandit, repeats: int, length: float) -> None:
        self.rays, self.bandit, self.repeats, self.length = rays, bandit, repeats, length
        self.settings = rays.settings
        self.wins: list[tuple[Ray, int]] = []  # the shortest first, each with the label that it gave
        self.budget = rays.remaining()

    def run(self, queries: int, patience: int) -> Steps[Ray | None]:
        """Go on until it has taken `queries` in all, or `patience` while no ray has won."""
        while self.budget - self.rays.remaining() + self.settings.init_batch <= (queries if self.wins else patience):
            yield from self._round()
        return _blend(self.wins, self.settings.blend) if self.wins else None

    def _round(self) -> Steps[None]:
        rays, drawn = self.rays, self.bandit.for_rays(self.settings.init_batch)
        offsets = _offsets(rays, self.bandit, drawn, self.length)
        labels, won = yield from rays.confirm(rays.domain.clip(rays.clean + offsets), self.repeats)
        self.bandit.reward(drawn, won, self.settings.init_learning_rate)
        for row in np.flatnonzero(won):
            self.wins.append((Ray(unit(offsets[row]), float(offsets[row].norm())), int(labels[row])))
        self.wins = sorted(self.wins, key=lambda win: win[0].length)[: self.settings.kept_rays]
        steering = math.exp(self.settings.init_gain * (self.settings.init_rate - won.mean()))
        length = self.length * (steering if self.wins else self.settings.init_growth)
        self.length = max(length, rays.noise.width) if length <= 2 * rays.diameter else rays.first_length


def _offsets(rays: Rays, bandit: Bandit, drawn: NDArray[np.intp], length: float) -> Tensor:
    bands = drawn[drawn < bandit.bands]
    offsets = [rays.basis.draw(bands) * length] if len(bands) else []
    for arm in drawn[len(bands) :]:
        way = bandit.examples[arm] - rays.clean
        offsets.append(way[None] * min(1, length / max(float(way.norm()), TINY)))
    return torch.cat(offsets)


def _blend(wins: list[tuple[Ray, int]], weight: float) -> Ray:
    """The shortest ray, bent toward the other short ones that gave the same label."""
    (best, label), *others = wins
    direction = best.direction.clone()
    for ray, other_label in others:
        if other_label == label:
            direction += weight * (best.length / max(ray.length, TINY)) ** 2 * ray.direction
    return Ray(unit(direction), best.length)
