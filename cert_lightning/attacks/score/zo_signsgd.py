"""ZO-signSGD (Liu, Chen, Chen and Hong, 2019)."""

from dataclasses import dataclass

import torch

from cert_lightning.attacks.score.base import ScoreAttack, margins
from cert_lightning.attacks.vectors import perceptible
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise


@dataclass
class ZOSignSGD(ScoreAttack):
    """Projected ascent along gradients estimated from forward differences. The l2 form takes no sign.

    Args:
        probes: Differences for each gradient.
        sigma: The probes' standard deviation.
        step: By default 0.01 in l-infinity, and 20/255 in l2.
    """

    probes: int = 30
    sigma: float = 0.01
    step: float | None = None

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, point = problem.stream("attack"), problem.clean
        step = self.step or (0.01 if self.norm == "linf" else 20 / 255)
        while True:
            probes = torch.randn(1 + self.probes, *point.shape, generator=generator) * self.sigma
            probes = perceptible(probes, problem.resolution)
            probes[0] = 0
            values = yield from margins(problem, point + probes)
            gradient = torch.tensordot(values - values[0], probes, 1)
            point = self.project(problem, point + step * self.steepest(gradient))
