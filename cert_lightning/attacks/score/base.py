"""What the score attacks share: the margin that they climb, and the ball that they stay in."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.certify.goal import Goal
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.core.errors import require
from cert_lightning.query.attack import Problem, Steps

WORST = -1e9  # the margin of a query with no answer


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


def margins(problem: Problem, points: Tensor) -> Steps[Tensor]:
    """How far each point's scores are past the goal."""
    found = []
    for chunk in points.split(chunk_rows(problem.clean)):
        found.append(margins_of(problem.goal, (yield chunk)))
    return torch.from_numpy(np.concatenate(found))


def margin(problem: Problem, point: Tensor) -> Steps[float]:
    return float(margins_of(problem.goal, (yield point[None]))[0])


def margins_of(goal: Goal, scores: Tensor) -> NDArray[np.float32]:
    """Positive where the goal is met. An attack's scores are always on the scale of logits."""
    others = np.fmax(scores.numpy(), WORST)
    label = goal.label if goal.target is None else goal.target
    own = scores.numpy()[:, label]
    others[:, label] = WORST
    lead = own - others.max(1)
    return np.minimum(np.fmax(-lead if goal.target is None else lead, WORST), -WORST)
