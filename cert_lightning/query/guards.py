"""The places for what stands between a query and the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from cert_lightning.core.configured import Configured
from cert_lightning.core.errors import require
from cert_lightning.models.identity import code_digest, describe, package_of
from cert_lightning.query.benign import Benign
from cert_lightning.query.scheduler import Job
from cert_lightning.targets import Target

Ask = Callable[[Tensor], Job[Tensor]]  # the rest of the way to the model, and back
Watcher = Callable[[Tensor], Tensor]


class Guard(Configured):
    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in describe(self.arguments()).items())
        return f"{type(self).__name__}({arguments})"

    def check_input(self, example: Tensor) -> None:
        """Refuse inputs of a kind that it cannot handle."""

    def to(self, device: torch.device) -> None:
        """Move any network that it loaded by name."""


class Defense(Guard):
    """Changes the model's answers, with no memory. Its constructor's arguments and its code identify it."""

    random: bool = False
    independent_rows: bool = False  # unless it promises so, evidence passes through it one row at a time
    votes: int = 1  # rows that it sends on for each query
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

    remembers: ClassVar[bool] = True  # whether a flag can depend on earlier queries
    reject: bool = False
    ban_after: int | None = None  # flags. The query that brings the ban is rejected.
    threshold: float | None = None

    def prepare(self, model: Callable[[Tensor], Tensor], benign: Benign) -> tuple["Detector", Benign]:
        """The detector as it will run, and the benign inputs that it has not learnt from."""
        return self, benign

    @abstractmethod
    def watch(self, generator: Generator) -> Watcher:
        """A new watcher for one input's attack. It takes each batch of queries, and flags some of them."""


def check_guards(defenses: Sequence[Defense], detectors: Sequence[Detector] = ()) -> None:
    for guards, kind in ((defenses, Defense), (detectors, Detector)):
        name = kind.__name__.lower()
        require(isinstance(guards, Sequence), f"{name}s must be a list, not {guards!r}")
        for guard in guards:
            require(isinstance(guard, kind), f"{guard!r} is not an instance of a {name}")


def defended_identity(target: Target, defenses: Sequence[Defense]) -> dict[str, Any]:
    """What a certificate is about."""
    names = [Guard.__repr__(each) if " at 0x" in repr(each) else repr(each) for each in defenses]
    own = [each for each in defenses if package_of(each) != "cert_lightning"]
    optional = {"version": target.version, "defenses' code": code_digest(own) if own else None}
    return target.identity() | {"defenses": names} | {key: value for key, value in optional.items() if value}
