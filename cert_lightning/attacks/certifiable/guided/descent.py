"""The second stage: every answer turns the ray's direction, and moves its length."""

import math

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.bandit import Bandit
from cert_lightning.attacks.certifiable.guided.rays import Ray, Rays
from cert_lightning.attacks.certifiable.guided.settings import decayed
from cert_lightning.attacks.certifiable.guided.transfer import Transfer
from cert_lightning.attacks.vectors import across, unit
from cert_lightning.query.attack import Steps


class Descent:
    """`scale` scales the probes and turns, and `trust` is the share of probes that are a surrogate's gradients."""

    def __init__(
        self, rays: Rays, bandit: Bandit, start: Ray, scale: float, transfer: Transfer | None, trust: float
    ) -> None:
        self.rays, self.bandit, self.scale, self.transfer, self.trust = rays, bandit, scale, transfer, trust
        self.direction, self.length = start.direction, start.length
        self.aim = self.usual_rate = rays.settings.working_rate(rays.p)
        self.shortest_probe = rays.settings.shortest_probe * rays.noise.width * rays.clean.numel() ** 0.5
        self.most_trust, self.spent = trust, 0

    def run(self, queries: int, shortest: float) -> Steps[Ray | None]:
        """The ray after `queries`, or None if it strays far beyond the `shortest` length that has worked."""
        settings, barren_rounds = self.rays.settings, 0
        # If a ray all but vanishes at a rate above p, the input is nearly enough: the landing needs the queries more.
        vanished = 2 * self.rays.noise.width if self.aim > self.rays.p else 0
        while self.spent + settings.batch <= queries and self.length > vanished:
            rate = yield from self._round()
            barren_rounds = 0 if rate else barren_rounds + 1
            diverged = self.length > settings.divergence * max(shortest, self.shortest_probe)
            if diverged or barren_rounds == settings.patience:
                return None
            if rate >= self.aim:
                shortest = min(shortest, self.length)
            self.length *= math.exp(decayed(settings.length_gain, self.spent) * (self.aim - rate))
            self.length = min(max(self.length, self.rays.noise.width), self.rays.diameter)
        return Ray(self.direction, self.length)

    def _round(self) -> Steps[float]:
        rays, bandit, settings = self.rays, self.bandit, self.rays.settings
        center = rays.center(self.direction, self.length)
        direction = unit(center - rays.clean)  # what clipping removed is of no use
        guided = int(settings.batch * self.trust)
        patches = int((settings.batch - guided) * decayed(settings.region_share, self.spent) + bandit.random.random())
        bands = bandit.for_probes(settings.batch - guided - patches)
        counts, parts = [len(bands), guided, patches], [rays.basis.draw(bands, near=direction)]
        signs = bandit.random.choice([-1, 1], guided)  # so that the answers show which gradients transfer
        drift: Tensor | float = 0.0
        if self.transfer and guided:
            slopes = self.transfer.slopes(center, guided)
            drift = settings.gradient_step * self.trust * slopes.sum(0)
            parts.append(across(slopes, direction))
        if patches:
            parts.append(across(rays.basis.patchwork(direction, patches), direction))
        probes = torch.cat(parts).flatten(1)

        reach = self.scale * max(decayed(settings.probe_size, self.spent) * self.length, self.shortest_probe)
        gradients = slice(len(bands), len(bands) + guided)
        reaches = np.repeat(
            [reach, settings.gradient_size * reach, settings.region_size * min(reach, self.length)], counts
        )
        reaches[gradients] *= signs
        points = center.flatten().addcmul(probes, torch.from_numpy(reaches[:, None]).float())
        fooled = rays.goal.met((yield from rays.labels(points.view(-1, *center.shape)))).numpy()
        self.spent += settings.batch

        rate = float(fooled.mean())
        bandit.reward(bands, fooled[: len(bands)], settings.learning_rate)
        self.usual_rate += (rate - self.usual_rate) / settings.rate_memory
        advantages = np.sign(reaches) * (fooled - self.usual_rate)
        agreement = advantages[gradients].sum() / settings.batch + settings.trust_recovery
        self.trust = min(self.trust * math.exp(settings.trust_gain * agreement), self.most_trust)
        advantages[gradients] *= settings.gradient_weight
        pull = (torch.from_numpy(advantages).float() @ probes).view_as(direction) + drift
        self.direction = unit(direction.add_(pull, alpha=self.scale * decayed(settings.step_size, self.spent)))
        return rate
