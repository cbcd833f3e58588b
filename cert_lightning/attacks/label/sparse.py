"""What the sparse attacks share."""

import numpy as np
import torch
from torch import Generator, Tensor

from cert_lightning.attacks.label.boundary_search import any_start
from cert_lightning.query.attack import Attack, Problem
from cert_lightning.query.points import Moves

SWEEPS = 4
DENSITIES = 40


class SparseAttack(Attack):
    """Changes as few pixels as it can, by any amount. Its distance is their number."""

    norm = "l0"

    def start(self, problem: Problem, generator: Generator) -> Moves[Tensor]:
        """For an untargeted goal, the input with ever denser salt-and-pepper noise, until that works."""
        clean, domain = problem.clean.numpy(), problem.domain
        sparsest, densest = None, 1.0
        for _ in range(SWEEPS if problem.goal.target is None else 0):  # each ends below the last one's success
            for density in np.geomspace(densest / 100, densest, DENSITIES).tolist():
                chance = torch.rand(clean.shape[-2:], generator=generator).numpy()
                point = clean.copy()
                np.copyto(point, domain.low, where=chance < density)
                np.copyto(point, domain.high, where=chance < density / 2)
                if (yield point):
                    sparsest, densest = point, density
                    break
        return (yield from any_start(problem)) if sparsest is None else torch.from_numpy(sparsest)
