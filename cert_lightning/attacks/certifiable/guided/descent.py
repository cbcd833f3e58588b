"""The second stage: every answer turns the ray's direction, and moves its length."""

import math

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.arms import Arms
from cert_lightning.attacks.certifiable.guided.scout import Ray, Scout
from cert_lightning.attacks.certifiable.guided.vectors import across, unit
from cert_lightning.query.attack import Steps

ROUND = 16
LEARNING_RATE = 0.17
LOST_ROUNDS = 4  # with no success, or a length this many times the best, and the descent has lost its way
LOST_LENGTH = 3
SHORTEST_PROBE = 0.25  # as a share of the noise's length
# How far each kind of probe reaches and how much its answer turns the ray, beside a texture's.
GUIDE_REACH, GUIDE_TURN = 0.65, 0.35
PATCH_REACH = 0.9
DRIFT = 0.35  # the turn toward a guide's gradient that needs no answer


def working_rate(p: float) -> float:
    """The share of probes that should succeed. Below a half, successes also show which bands are sensitive."""
    return max(0.35, 0.95 * p)


class Descent:
    """`boldness`, at most 1, scales the probes and the turns."""

    def __init__(self, scout: Scout, arms: Arms, start: Ray, boldness: float) -> None:
        self.scout, self.arms, self.boldness = scout, arms, boldness
        self.direction, self.length = start.direction, start.length
        self.aim = self.usual_rate = working_rate(scout.p)
        self.shortest_probe = SHORTEST_PROBE * scout.noise.width * scout.clean.numel() ** 0.5
        self.spent = 0

    def run(self, queries: int, lost_beyond: float) -> Steps[Ray | None]:
        """The ray after `queries`, or None if it strays."""
        barren_rounds = 0
        while self.spent + ROUND <= queries:
            rate = yield from self._round()
            barren_rounds = 0 if rate else barren_rounds + 1
            if barren_rounds == LOST_ROUNDS or self.length > max(lost_beyond, LOST_LENGTH * self.shortest_probe):
                return None
            if rate >= self.aim:
                lost_beyond = min(lost_beyond, LOST_LENGTH * self.length)
            self.length *= math.exp(0.6 * self._fade(60, 0.25) * (self.aim - rate))
            self.length = min(max(self.length, self.scout.noise.width), self.scout.diameter)
        return Ray(self.direction, self.length)

    def _round(self) -> Steps[float]:
        scout, arms = self.scout, self.arms
        center = scout.center(self.direction, self.length)
        direction = unit(center - scout.clean)  # what clipping removed is of no use
        drawn = arms.draw(ROUND, examples=False)
        bands = int((drawn < arms.bands).sum())
        patches = int(bands * 0.25 / (1 + self.spent / 450) + arms.random.random())
        drawn, bands = np.delete(drawn, arms.random.permutation(bands)[:patches]), bands - patches

        parts = [arms.textures.draw(drawn[:bands], near=direction)] if bands else []
        drift: Tensor | float = 0.0
        for arm, guide in arms.guides.items():
            if count := int((drawn == arm).sum()):
                slopes, probes = guide.probes(center, direction, count)
                parts.append(probes)
                drift = drift + DRIFT * slopes
        if patches:
            parts.append(across(arms.textures.patchwork(direction, patches), direction))
        probes, counts = torch.cat(parts).flatten(1), [bands, len(drawn) - bands, patches]

        reach = self.boldness * max(0.72 * self._fade(100, 0.2) * self.length, self.shortest_probe)
        reaches = np.repeat([reach, GUIDE_REACH * reach, PATCH_REACH * min(reach, self.length)], counts)
        points = center.flatten().addcmul(probes, torch.from_numpy(reaches[:, None]).float())
        fooled = scout.goal.met((yield from scout.labels(points.view(-1, *center.shape)))).numpy()
        self.spent += ROUND

        rate = float(fooled.mean())
        arms.reward(drawn, fooled[: len(drawn)], LEARNING_RATE)
        self.usual_rate += 0.33 * (rate - self.usual_rate)
        advantages = np.repeat([1, GUIDE_TURN, 1], counts) * (fooled - self.usual_rate)
        pull = (torch.from_numpy(advantages).float() @ probes).view_as(direction) + drift
        self.direction = unit(direction.add_(pull, alpha=self.boldness * 0.135 * self._fade(38, 0.6)))
        return rate

    def _fade(self, delay: int, power: float) -> float:
        """A schedule that falls with the queries spent, and is 1 after 200."""
        return float(((200 + delay) / (self.spent + delay)) ** power)
