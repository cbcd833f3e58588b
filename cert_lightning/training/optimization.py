"""The optimiser and its schedule, shared by every learner."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch.optim.lr_scheduler import LambdaLR

WARM_UP_SHARE = 0.15


@dataclass(frozen=True)
class Optimization:
    """How the weights are updated.

    Args:
        method: SGD has Nesterov momentum 0.9.
        rate: The highest learning rate.
        weight_decay: Applied to every parameter.
        schedule: one-cycle rises linearly for 15% of the run and falls linearly to zero.
        milestones: For the steps schedule, the epochs at which the rate drops.
        factor: What each drop multiplies the rate by.
    """

    method: Literal["sgd", "adamw"] = "sgd"
    rate: float = 0.1
    weight_decay: float = 5e-4
    schedule: Literal["one-cycle", "steps"] = "one-cycle"
    milestones: tuple[int, ...] = ()
    factor: float = 0.1

    def optimizer(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        if self.method == "adamw":
            return torch.optim.AdamW(parameters, self.rate, weight_decay=self.weight_decay)
        return torch.optim.SGD(parameters, self.rate, momentum=0.9, nesterov=True, weight_decay=self.weight_decay)

    def scheduler(self, optimizer: torch.optim.Optimizer, steps: float, steps_an_epoch: int) -> LambdaLR:
        def one_cycle(step: int) -> float:
            done = (step + 0.5) / steps
            return max(0.0, min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE)))

        def stepped(step: int) -> float:
            return self.factor ** sum(step >= epoch * steps_an_epoch for epoch in self.milestones)

        return LambdaLR(optimizer, one_cycle if self.schedule == "one-cycle" else stepped)
