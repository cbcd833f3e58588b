"""NES (Ilyas, Engstrom, Athalye and Lin, 2018)."""

from dataclasses import dataclass

import torch

from cert_lightning.attacks.score.base import ScoreAttack, margins
from cert_lightning.attacks.vectors import perceptible
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise


@dataclass
class NES(ScoreAttack):
    """Projected ascent along gradients estimated from opposite pairs of Gaussian probes.

    Args:
        pairs: Pairs of probes for each gradient.
        sigma: The probes' standard deviation.
        step: By default 0.01 in l-infinity, and 30/255 in l2.
    """

    pairs: int = 15
    sigma: float = 2 / 255
    step: float | None = None

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, point = problem.stream("attack"), problem.clean
        step = self.step or (0.01 if self.norm == "linf" else 30 / 255)
        while True:
            probes = torch.randn(self.pairs, *point.shape, generator=generator) * self.sigma
            probes = perceptible(probes, problem.resolution)
            values = yield from margins(problem, torch.cat([point + probes, point - probes]))
            if values.max() > 0:  # a probe may lie outside the ball, so see whether the point itself works
                yield point.numpy()
            ahead, behind = values.chunk(2)
            point = self.project(problem, point + step * self.steepest(torch.tensordot(ahead - behind, probes, 1)))
