"""What the sparse attacks share."""

import torch
from torch import Tensor

from cert_lightning.attacks.label.boundary_search import any_start, fools
from cert_lightning.query.attack import Attack, Problem, Steps


class SparseAttack(Attack):
    """Changes as few pixels as it can, by any amount. Its distance is their number."""

    norm = "l0"

    def start(self, problem: Problem) -> Steps[Tensor]:
        """For an untargeted goal, the input with ever denser salt-and-pepper noise."""
        clean, domain, generator = problem.clean, problem.domain, problem.stream("noisy start")
        for density in torch.logspace(-3, 0, 0 if problem.goal.target is not None else 60).tolist():
            chance = torch.rand(clean.shape[-2:], generator=generator)
            point = clean.masked_fill(chance < density, domain.low).masked_fill_(chance < density / 2, domain.high)
            if (yield from fools(problem, point)):
                return point
        return (yield from any_start(problem))
