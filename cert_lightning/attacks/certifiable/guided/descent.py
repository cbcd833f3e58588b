"""The second stage: every answer turns the ray's direction, and moves its length."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.arms import Arms
from cert_lightning.attacks.certifiable.guided.guide import Guide
from cert_lightning.attacks.certifiable.guided.scout import Ray, Scout
from cert_lightning.attacks.vectors import across, unit
from cert_lightning.query.attack import Steps

ROUND = 16
BEST_RATE = 0.35  # of successes among the probes. Below a half, they also show which bands are sensitive.
LEARNING_RATE = 0.17
LOST_ROUNDS = 4  # with no success, or a length this many times the best, and the descent has lost its way
LOST_LENGTH = 3
SHORTEST_PROBE = 0.25  # as a share of the noise's length
# How far each kind of probe reaches and how much its answer turns the ray, beside a texture's.
GUIDE_REACH, GUIDE_TURN = 0.65, 0.35
PATCH_REACH = 0.9
DOUBT = 2.5  # how fast a guide loses trust when the model prefers the opposite of its gradients
DRIFT = 0.45  # the turn toward a guide's gradient that needs no answer


@dataclass(frozen=True)
class Schedule:
    """Falls with the queries spent, and has the given value after 200."""

    value: float
    delay: int
    power: float

    def __call__(self, spent: int) -> float:
        return self.value * math.pow((200 + self.delay) / (spent + self.delay), self.power)


REACH = Schedule(0.72, 100, 0.2)  # of a probe, as a share of the ray's length
TURN = Schedule(0.135, 38, 0.6)
LENGTH_GAIN = Schedule(0.6, 60, 0.25)
PATCH_SHARE = Schedule(0.17, 450, 1)


def working_rate(p: float) -> float:
    """The share of probes that should succeed: near p, so that the ray suits p, but where answers still differ."""
    return min(max(BEST_RATE, 0.95 * p), 0.86)


class Descent:
    """`boldness` scales the probes and turns, and `trust` is the share of probes that come from the guide."""

    def __init__(
        self, scout: Scout, arms: Arms, start: Ray, boldness: float, guide: Guide | None, trust: float
    ) -> None:
        self.scout, self.arms, self.boldness, self.guide, self.trust = scout, arms, boldness, guide, trust
        self.direction, self.length = start.direction, start.length
        self.aim = self.usual_rate = working_rate(scout.p)
        self.shortest_probe = SHORTEST_PROBE * scout.noise.width * scout.clean.numel() ** 0.5
        self.most_trust, self.spent = trust, 0

    def run(self, queries: int, shortest: float) -> Steps[Ray | None]:
        """The ray after `queries`, or None if it strays far beyond the `shortest` length that has worked."""
        barren_rounds = 0
        # If a ray all but vanishes at a rate above p, the input is nearly enough: the landing needs the queries more.
        vanished = 2 * self.scout.noise.width if self.aim > self.scout.p else 0
        while self.spent + ROUND <= queries and self.length > vanished:
            rate = yield from self._round()
            barren_rounds = 0 if rate else barren_rounds + 1
            if barren_rounds == LOST_ROUNDS or self.length > LOST_LENGTH * max(shortest, self.shortest_probe):
                return None
            if rate >= self.aim:
                shortest = min(shortest, self.length)
            self.length *= math.exp(LENGTH_GAIN(self.spent) * (self.aim - rate))
            self.length = min(max(self.length, self.scout.noise.width), self.scout.diameter)
        return Ray(self.direction, self.length)

    def _round(self) -> Steps[float]:
        scout, arms = self.scout, self.arms
        center = scout.center(self.direction, self.length)
        direction = unit(center - scout.clean)  # what clipping removed is of no use
        guided = int(ROUND * self.trust)
        patches = int((ROUND - guided) * PATCH_SHARE(self.spent) + arms.random.random())
        bands = arms.for_probes(ROUND - guided - patches)
        counts, parts = [len(bands), guided, patches], [arms.textures.draw(bands, near=direction)]
        signs = arms.random.choice([-1, 1], guided)  # so that the answers show which gradients transfer
        drift: Tensor | float = 0.0
        if self.guide and guided:
            slopes = self.guide.slopes(center, guided)
            drift = DRIFT * self.trust * slopes.sum(0)
            parts.append(across(slopes, direction))
        if patches:
            parts.append(across(arms.textures.patchwork(direction, patches), direction))
        probes = torch.cat(parts).flatten(1)

        reach = self.boldness * max(REACH(self.spent) * self.length, self.shortest_probe)
        from_guide = slice(len(bands), len(bands) + guided)
        reaches = np.repeat([reach, GUIDE_REACH * reach, PATCH_REACH * min(reach, self.length)], counts)
        reaches[from_guide] *= signs
        points = center.flatten().addcmul(probes, torch.from_numpy(reaches[:, None]).float())
        fooled = scout.goal.met((yield from scout.labels(points.view(-1, *center.shape)))).numpy()
        self.spent += ROUND

        rate = float(fooled.mean())
        arms.reward(bands, fooled[: len(bands)], LEARNING_RATE)
        self.usual_rate += (rate - self.usual_rate) / 3
        advantages = np.sign(reaches) * (fooled - self.usual_rate)
        self.trust = min(self.trust * math.exp(DOUBT * (advantages[from_guide].sum() / ROUND + 0.03)), self.most_trust)
        advantages[from_guide] *= GUIDE_TURN
        pull = (torch.from_numpy(advantages).float() @ probes).view_as(direction) + drift
        self.direction = unit(direction.add_(pull, alpha=self.boldness * TURN(self.spent)))
        return rate
