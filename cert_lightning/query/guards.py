"""The places for what stands between a query and the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Generator, Tensor

from cert_lightning.errors import require
from cert_lightning.query.benign import Benign
from cert_lightning.query.scheduler import Job

Ask = Callable[[Tensor], Job[Tensor]]  # the rest of the way to the model, and back
Watcher = Callable[[Tensor], Tensor]


class Guard:
    def check_input(self, example: Tensor) -> None:
        """Refuse inputs of a kind that it cannot handle."""

    def to(self, device: torch.device) -> None:
        """Move any network that it loaded by name."""


class Defense(Guard):
    """Changes the model's answers, with no memory. Its `repr` identifies it in certificates."""

    random: bool = False
    abstains: ClassVar[bool] = False
    needs_scores: ClassVar[bool] = False

    def before(self, inputs: Tensor, generator: Generator) -> Tensor:
        return inputs

    def after(self, outputs: Tensor, generator: Generator) -> Tensor:
        return outputs

    def answer(self, inputs: Tensor, generator: Generator, ask: Ask) -> Job[Tensor]:
        """One output for each input. A defense that asks the model more than once overrides this."""
        outputs = yield from ask(self.before(inputs, generator))
        require(outputs.ndim == 2 or not self.needs_scores, f"{self} needs a model that returns scores")
        return self.after(outputs, generator)

    def radius(self, example: Tensor, label: int, generator: Generator, ask: Ask) -> Job[float | None]:
        """The l2 distance within which the answer provably stays `label`, if the defense can prove one."""
        yield from ()
        return None


class Detector(Guard, ABC):
    """Watches the attack's queries. One that rejects leaves flagged queries without an answer."""

    reject: bool = False
    threshold: float | None = None
    model_rows: ClassVar[int] = 0  # that it sends to the model for each query

    def prepare(self, model: Callable[[Tensor], Tensor], benign: Benign) -> tuple["Detector", Benign]:
        """The detector as it will run, and the benign inputs that it has not learnt from."""
        return self, benign

    @abstractmethod
    def watch(self, generator: Generator) -> Watcher:
        """A new watcher for one input's attack. It takes each batch of queries, and flags some of them."""
