"""SimBA (Guo, Gardner, You, Wilson and Weinberger, 2019)."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from cert_lightning.attacks.score.base import ScoreAttack
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise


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

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, clean, domain = problem.stream("attack"), problem.clean.numpy(), problem.domain
        offset, best = np.zeros_like(clean), (yield clean)
        while True:
            for index in torch.randperm(clean.size, generator=generator).numpy():
                for step in (self.step, -self.step):
                    candidate = offset.copy()
                    candidate.flat[index] += step
                    length = math.sqrt(np.vdot(candidate, candidate))
                    candidate *= self.epsilon / max(length, self.epsilon)
                    candidate += clean
                    if (margin := (yield candidate)) > best:
                        offset, best = candidate.clip(domain.low, domain.high) - clean, margin
                        break
