"""The places for what stands between a query and the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from torch import Generator, Tensor


class Defense:
    """Changes the model's answers, with no memory. Its `repr` identifies it in certificates."""

    random: ClassVar[bool] = False
    needs_scores: ClassVar[bool] = False

    def before(self, inputs: Tensor, generator: Generator) -> Tensor:
        return inputs

    def after(self, outputs: Tensor, generator: Generator) -> Tensor:
        return outputs


class Detector(ABC):
    """Watches the attack's queries. One that rejects leaves flagged queries without an answer."""

    reject: bool = False

    @abstractmethod
    def watch(self, generator: Generator) -> Callable[[Tensor], Tensor]:
        """A new watcher for one input's attack. It takes each batch of queries, and flags some of them."""
