"""Runs one attack on many inputs. It is plain PyTorch: Lightning and `evaluate` are adapters around it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from cert_lightning.domains import Domain
from cert_lightning.errors import require
from cert_lightning.query.attack import Attack
from cert_lightning.query.batch_size import BatchSize
from cert_lightning.query.episode import Episode, Input, Plan
from cert_lightning.query.guards import Defense, Detector
from cert_lightning.query.probe import Probe
from cert_lightning.query.record import Record
from cert_lightning.query.scheduler import Job, Scheduler
from cert_lightning.query.target import Model, Target, exact_inference, identify

EXAMPLES_A_CLASS = 16


def target_identity(model: Model, defenses: Sequence[Defense]) -> dict[str, Any]:
    return identify(model) | {"defenses": [repr(defense) for defense in defenses]}


class Engine:
    def __init__(
        self,
        model: Model,
        inputs: Sequence[Input],
        domain: Domain,
        *,
        attack: Attack,
        budget: int,
        seed: int,
        defenses: Sequence[Defense],
        detectors: Sequence[Detector],
        examples: Callable[[int], Sequence[Tensor]],
        referee_samples: int,
        rounded: bool,
        batch_size: int | None,
    ) -> None:
        require(isinstance(attack, Attack), f"attack must be an instance such as Certifiable(), not {attack!r}")
        require(inputs, "there are no inputs to attack")
        require(
            budget > 0 and budget % 1 == 0,
            f"the budget must be a whole number of queries above 0, not {budget}",
        )
        require(referee_samples >= 0, f"referee_samples cannot be {referee_samples}")
        for item in inputs:
            require(min(item.label or 0, item.target or 0) >= 0, f"input {item.id} has a negative label or target")
            require(item.target is None or attack.has_targeted_form, f"{type(attack).__name__} has no targeted form")
        attack.check(budget, len(inputs))
        self.model, self.inputs, self.batch_size = model, inputs, BatchSize(batch_size)
        self.target = Target(model)
        self.surrogate = attack.surrogate_identity()
        self.plan = Plan(
            attack,
            int(budget),
            int(seed),
            domain,
            defenses,
            detectors,
            referee_samples,
            rounded,
            examples,
            target_identity(model, defenses),
            self.surrogate["name"] if self.surrogate else None,
            len(inputs),
        )
        self.probe = Probe(self.target, self.plan, batch_size)
        with exact_inference(model):
            self.probe.run(inputs)

    def run(self, inputs: Iterable[Input]) -> Iterator[Record]:
        """Each input's record, in the order in which they end."""
        with exact_inference(self.model):
            yield from Scheduler[Record](self.target, self.batch_size).run(map(self._job, inputs))

    def _job(self, item: Input) -> Job[Record]:
        first_checks, self.probe.rows = self.probe.rows, 0  # the first input pays for them
        return Episode(self.plan, item, overhead=first_checks).run()
