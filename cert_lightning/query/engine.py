"""Runs one attack on many inputs. It is plain PyTorch: Lightning and `evaluate` are adapters around it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from cert_lightning.domains import Domain
from cert_lightning.errors import require
from cert_lightning.models.identity import Model, identify
from cert_lightning.query.attack import Attack
from cert_lightning.query.batch_size import BatchSize
from cert_lightning.query.benign import Benign
from cert_lightning.query.episode import Episode, Input, Plan
from cert_lightning.query.guards import Defense, Detector
from cert_lightning.query.probe import Probe
from cert_lightning.query.record import Record
from cert_lightning.query.scheduler import Job, Scheduler
from cert_lightning.query.surveillance import deploy
from cert_lightning.query.target import Target, exact_inference

EXAMPLES_A_CLASS = 16
ILLUSTRATED_INPUTS = 8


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
        benign: Benign,
        referee_samples: int,
        rounded: bool,
        batch_size: int | None,
        overhead: int = 0,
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
        for guards, kind in ((defenses, Defense), (detectors, Detector)):
            for guard in guards:
                require(isinstance(guard, kind), f"{guard!r} is not an instance of a {kind.__name__.lower()}")
        attack.check(budget, len(inputs))
        self.model, self.inputs, self.batch_size = model, inputs, BatchSize(batch_size)
        self.target = Target(model, batch_size)
        attack.to(self.target.device)
        for part in (*defenses, *detectors):
            part.to(self.target.device)
        self.surrogate = attack.surrogate_identity()
        self.plan = Plan(
            attack,
            int(budget),
            int(seed),
            domain,
            defenses,
            [],
            referee_samples,
            rounded,
            self.target.verifier,
            target_identity(model, defenses),
            self.surrogate["name"] if self.surrogate else None,
            len(inputs),
            frozenset(item.id for item in inputs[:ILLUSTRATED_INPUTS]),
            getattr(model, "abstains", False),
        )
        self.probe = Probe(self.target, self.plan, [*defenses, *detectors])
        with exact_inference(model):
            self.probe.run(inputs)
        self.detectors, self.benign, self.unbilled = detectors, benign, overhead

    def run(self, inputs: Sequence[Input]) -> Iterator[Record]:
        """Each input's record, in the order in which they end."""
        if not inputs:
            return
        with exact_inference(self.model):
            self.plan = replace(self.plan, detectors=deploy(self.detectors, self.target.in_batches, self.benign))
            self.unbilled += self.target.rows  # the first input pays for what came before it
            yield from Scheduler[Record](self.target, self.batch_size).run(map(self._job, inputs))

    def _job(self, item: Input) -> Job[Record]:
        overhead, self.unbilled = self.unbilled, 0
        return Episode(self.plan, item, overhead).run()
