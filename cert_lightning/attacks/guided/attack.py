"""The default search as a standard attack."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.certifiable.surrogate import Sources, as_surrogate
from cert_lightning.attacks.guided.descent import start_descent
from cert_lightning.attacks.guided.rays import Rays
from cert_lightning.attacks.guided.search import GuidedSearch
from cert_lightning.certify.bound import Bound
from cert_lightning.core.errors import require
from cert_lightning.models.identity import Model
from cert_lightning.query.attack import Problem, Steps


@dataclass
class Guided(Baseline):
    """Learns from every answer which directions the model is sensitive to. It proves nothing.

    Args:
        feedback: Whether it sees only labels, or also scores.
        surrogate: Models of the attacker's own, or their names. "target" is the white-box reference.
        settings: The search's constants.
    """

    draws_on_device = True

    feedback: Literal["labels", "scores"] = "labels"
    surrogate: Sources | None = None
    settings: GuidedSearch | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.feedback in ("labels", "scores"), f"feedback must be labels or scores, not {self.feedback!r}")
        self.guide = as_surrogate(self.surrogate)

    def meet(self, network: Model | None) -> None:
        if self.guide:
            self.guide.meet(network)

    def to(self, device: torch.device) -> None:
        if self.guide:
            self.guide.to(device)

    def check_input(self, example: Tensor) -> None:
        if self.guide:
            self.guide.check(example)

    def surrogate_identity(self) -> dict[str, Any] | None:
        return self.guide.identity if self.guide else None

    def run(self, problem: Problem) -> Steps[None]:
        rays = Rays(problem, Bound(self.norm, self.epsilon), self.settings or GuidedSearch())
        # The engine cuts the last batch short, so even the smallest budget is used.
        descent = yield from start_descent(rays, self.guide, self.feedback == "scores", safety=-rays.settings.batch)
        while descent:
            yield from descent.round()
            if (center := descent.due_center()) is not None:
                yield from rays.successes(center)
