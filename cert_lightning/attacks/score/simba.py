"""SimBA (Guo, Gardner, You, Wilson and Weinberger, 2019)."""

from dataclasses import dataclass
from typing import Literal

import torch

from cert_lightning.attacks.score.base import ScoreAttack, margin
from cert_lightning.query.attack import Problem, Steps


@dataclass
class SimBA(ScoreAttack):
    """Raises or lowers one value at a time, in random order, and keeps what helps.

    Args:
        step: The change to a value.
    """

    norms = ("l2",)

    epsilon: float = 1.0
    norm: Literal["l2", "linf"] = "l2"
    step: float = 15 / 255

    def run(self, problem: Problem) -> Steps[None]:
        generator, point = problem.stream("attack"), problem.clean
        best = yield from margin(problem, point)
        while True:
            for index in torch.randperm(point.numel(), generator=generator).numpy():
                for step in (self.step, -self.step):
                    candidate = point.clone()
                    candidate.numpy().flat[index] += step
                    candidate = self.project(problem, candidate)
                    if (value := (yield from margin(problem, candidate))) > best:
                        point, best = candidate, value
                        break
