"""Sign-OPT (Cheng, Singh, Chen, Chen, Liu and Hsieh, 2020)."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from cert_lightning.attacks.label.opt import Opt
from cert_lightning.attacks.vectors import units
from cert_lightning.certify.sampler import chunks
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves


@dataclass
class SignOpt(Opt):
    """Opt with one query for each probe, which gives only the sign of the change in distance."""

    probes: int = 200

    def gradient(self, problem: Problem, direction: Tensor, distance: float, generator: Generator) -> Moves[Tensor]:
        gradient = torch.zeros_like(direction)
        for rows in chunks(self.probes, direction, most=100):
            changes = units(torch.randn(rows, *direction.shape, generator=generator))
            rays = direction.add(changes, alpha=self.reach(problem, direction, distance))
            if self.norm == "linf":
                rays.div_(self.size(direction)).clamp_(-1, 1)
            else:
                units(rays)
            nearer = problem.goal.met((yield problem.clean.add(rays, alpha=distance)))
            gradient += torch.tensordot(1 - 2 * nearer.float(), changes, 1)
        return gradient
