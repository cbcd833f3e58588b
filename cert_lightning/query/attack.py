"""What an attack is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from cert_lightning.certify.bound import Norm
from cert_lightning.certify.goal import Goal
from cert_lightning.core.configured import Configured
from cert_lightning.core.devices import CPU
from cert_lightning.domains.base import Domain
from cert_lightning.models.identity import Model
from cert_lightning.query.certificate import Certificate

Result = TypeVar("Result")
Steps = Generator[Tensor, Tensor, Result]  # yields batches of queries, and receives their answers


class AttackEnded(BaseException):
    """Raised inside an attack, where it yields, once its budget is spent or its example is confirmed."""


@dataclass(frozen=True, eq=False)
class Problem:
    """One input as its attack sees it. The model is not here."""

    clean: Tensor
    goal: Goal
    domain: Domain
    feedback: Literal["labels", "scores"]  # what its queries are answered with
    confirmed: Callable[[], Tensor | None]  # an example within the bound that has held up, once there is one
    remaining: Callable[[], int]  # queries left in the budget
    admit: Callable[[Tensor], Tensor]  # clips a batch and, if the model takes only that, rounds it
    resolution: float  # the least change to a value that reaches the model: 0 unless queries are rounded
    stream: Callable[[str], torch.Generator]  # this input's random stream for a purpose
    examples: Sequence[Tensor]  # inputs of the attacker's own that may meet the goal
    target: dict[str, Any]  # the model's identity, for a certificate to name
    run_size: int  # the number of inputs in the run
    attached: dict[str, Tensor]  # for a certificate to hold. The attacker does not know it.
    independently: Callable[[], AbstractContextManager[None]]  # queries inside it share nothing, and get labels
    device: torch.device = CPU  # where it may make its queries. All else here is on the CPU.


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a certifiable attack returns. The referee chooses every attack's example from its queries."""

    rpqs: int
    certificate: Certificate | None = None


class Attack(Configured, ABC):
    feedback: Literal["labels", "scores", "best"] = "labels"  # the best is scores, if the target gives them
    certifies: bool = False
    goes_on_after_success: bool = False  # otherwise a confirmed example within epsilon ends it
    has_targeted_form: bool = True
    draws_on_device: bool = False  # whether its problem's `device` may be the model's
    norm: Norm = "l2"
    epsilon: float | None = None

    @abstractmethod
    def run(self, problem: Problem) -> Steps[Outcome | None]: ...

    def check(self, budget: int, run_size: int) -> None:
        """Refuse, before any query, a run that cannot work."""

    def risk(self, run_size: int) -> float | None:
        """The chance of a false certificate for one input, if it certifies."""
        return None

    def check_input(self, example: Tensor) -> None:
        """Refuse inputs of a kind that the attack cannot handle."""

    def meet(self, network: Model | None) -> None:
        """What gives the target's gradients, if anything does. Only a white-box reference may keep it."""

    def to(self, device: torch.device) -> None:
        """Move any network that it loaded by name."""

    def sampler_identity(self) -> dict[str, Any] | None:
        """The network, if any, that its samples pass through."""
        return None

    def surrogate_identity(self) -> dict[str, Any] | None:
        """The model, if any, that the attacker has besides the queries."""
        return None
