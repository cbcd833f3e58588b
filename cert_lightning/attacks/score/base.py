"""What the score attacks share: the margin that they climb, and the ball that they stay in."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.core.errors import require
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, margins_of


@dataclass
class ScoreAttack(Baseline):
    """A standard attack on the scores.

    Args:
        epsilon: The radius that the attack stays within.
        norm: The norm of the radius.
    """

    feedback = "scores"

    epsilon: float = 8 / 255
    norm: Literal["l2", "linf"] = "linf"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.epsilon is not None, f"{type(self).__name__} needs an epsilon")

    def project(self, problem: Problem, point: Tensor) -> Tensor:
        """Into the ball, and then into the range."""
        offset = point - problem.clean
        if self.norm == "linf":
            offset.clamp_(-self.epsilon, self.epsilon)
        elif (length := float(offset.norm())) > self.epsilon:
            offset *= self.epsilon / length
        return problem.domain.clip(offset.add_(problem.clean))


def margins(problem: Problem, points: Tensor) -> Moves[Tensor]:
    """How far each point's scores are past the goal."""
    found = []
    for chunk in points.split(chunk_rows(problem.clean)):
        found.append(margins_of(problem.goal, (yield chunk)))
    return torch.from_numpy(np.concatenate(found))
