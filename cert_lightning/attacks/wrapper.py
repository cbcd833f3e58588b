"""An attack that changes the queries of another."""

from typing import Any

import torch
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.models.identity import Model
from cert_lightning.query.attack import Attack


class Wrapper(Attack):
    def __init__(self, attack: Attack) -> None:
        require(isinstance(attack, Attack), f"{type(self).__name__} takes an instance such as Guided(), not {attack!r}")
        self.attack = attack
        self.feedback, self.has_targeted_form = attack.feedback, attack.has_targeted_form

    def check(self, budget: int, run_size: int) -> None:
        self.attack.check(budget, run_size)

    def risk(self, run_size: int) -> float | None:
        return self.attack.risk(run_size)

    def check_input(self, example: Tensor) -> None:
        self.attack.check_input(example)

    def meet(self, network: Model | None) -> None:
        self.attack.meet(network)

    def to(self, device: torch.device) -> None:
        self.attack.to(device)

    def sampler_identity(self) -> dict[str, Any] | None:
        return self.attack.sampler_identity()

    def surrogate_identity(self) -> dict[str, Any] | None:
        return self.attack.surrogate_identity()
