"""Bandits with time and data priors (Ilyas, Engstrom and Madry, 2019)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.attacks.score.base import ScoreAttack, margins
from cert_lightning.attacks.vectors import shortest_probe, units
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

GRID_PROBES = 4  # the two probes differ by little, and that difference must survive rounding


@dataclass
class Bandit(ScoreAttack):
    """Steps along a coarse guess at the gradient, which two queries a step keep up to date.

    Args:
        prior_size: The side of the guess, which is enlarged to the image's.
        exploration: The length of the random change to the guess that is tried in both directions.
        probe: The l2 length of the two probes.
        prior_rate: The guess's learning rate. By default 1 in l-infinity, and 0.1 in l2.
        step: The point's step. By default a quarter of epsilon in l-infinity, and a tenth in l2.
    """

    needs_images = True

    prior_size: int = 20
    exploration: float = 1.0
    probe: float = 0.1
    prior_rate: float | None = None
    step: float | None = None

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, point, linf = problem.stream("attack"), problem.clean, self.norm == "linf"
        rate, step = self.prior_rate or (1.0 if linf else 0.1), self.step or self.epsilon / (4 if linf else 10)
        probe = max(self.probe, GRID_PROBES * shortest_probe(point, problem.resolution))
        channels, *size = point.shape
        latent = torch.zeros(channels, *(min(self.prior_size, side) for side in size))

        def prior() -> Tensor:
            return latent.tanh() if linf else latent  # exponentiated-gradient updates add up inside a tanh

        while True:
            change = torch.randn(latent.shape, generator=generator) * (self.exploration / latent.numel() ** 0.5)
            guess = prior()
            probes = units(F.interpolate(torch.stack([guess + change, guess - change]), size))
            ahead, behind = (yield from margins(problem, point.add(probes, alpha=probe))).tolist()
            if max(ahead, behind) > 0:  # a probe may lie outside the ball, so see whether the point itself works
                yield point.numpy()
            latent.add_(change, alpha=rate * (ahead - behind) / (probe * self.exploration))
            point = self.project(problem, point.add(self.steepest(F.interpolate(prior()[None], size)[0]), alpha=step))
