"""Controls, which show how much of an attack's success is owed to noise alone."""

from dataclasses import dataclass
from typing import Literal

import torch

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.vectors import units
from cert_lightning.attacks.wrapper import Wrapper
from cert_lightning.certify.noise import Noise
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.core.errors import require
from cert_lightning.query.attack import Attack, Problem, Steps


@dataclass
class RandomSearch(Baseline):
    """Independent random points at the full radius: corners of the box, or points of the sphere."""

    epsilon: float = 8 / 255
    norm: Literal["l2", "linf"] = "linf"

    def run(self, problem: Problem) -> Steps[None]:
        generator, clean = problem.stream("attack"), problem.clean
        while True:
            noise = torch.randn(min(4, chunk_rows(clean)), *clean.shape, generator=generator)
            yield clean + self.epsilon * (noise.sign() if self.norm == "linf" else units(noise))


class WithNoise(Wrapper):
    """Adds fresh noise to each query of another attack, and proves nothing.

    Args:
        attack: Any standard attack. It keeps to its own radius.
        noise: What is added.
        epsilon: The attack ends at its first success this near in l2, noise included.
    """

    def __init__(self, attack: Attack, noise: Noise, epsilon: float | None = None) -> None:
        super().__init__(attack)
        require(attack.risk(1) is None, "a certificate would not cover the added noise: set the attack's own noise")
        self.noise, self.epsilon = noise, epsilon

    def run(self, problem: Problem) -> Steps[None]:
        generator, steps = problem.stream("added noise"), self.attack.run(problem)
        try:
            queries = next(steps)
            while True:
                queries = steps.send((yield queries + self.noise.sample(queries.shape, generator)))
        except StopIteration:
            return
