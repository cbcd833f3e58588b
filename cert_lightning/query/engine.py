"""Runs one attack on many inputs. It is plain PyTorch, and knows nothing of folders or Lightning."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from cert_lightning.core.errors import IncompleteError, UnfitModelError, UsageError, require
from cert_lightning.domains.base import Domain
from cert_lightning.models.inference import refusing_training_mode
from cert_lightning.query import checks
from cert_lightning.query.attack import Attack
from cert_lightning.query.benign import Benign
from cert_lightning.query.connection import Connection
from cert_lightning.query.deployment import deploy
from cert_lightning.query.episode import STREAK_SAMPLES, Episode, Input, Stage
from cert_lightning.query.guards import Guard, defended_identity
from cert_lightning.query.meter import Meter
from cert_lightning.query.record import Record
from cert_lightning.query.referee import MOST_ROWS
from cert_lightning.query.scheduler import Job, Scheduler
from cert_lightning.query.settings import Settings
from cert_lightning.targets import Target

EXAMPLES_A_CLASS = 16
ILLUSTRATED_INPUTS = 8
REPLAYED = 8
INPUTS_TRIED = 3  # by the first checks


def most_rows(target: Target, settings: Settings) -> int:
    """For one input, without retries or what detectors ask for themselves."""
    overhead = min(target.overhead_share * settings.budget, MOST_ROWS + max(settings.referee_samples, STREAK_SAMPLES))
    return math.ceil(settings.budget + overhead) * math.prod(defense.votes for defense in settings.defenses)


class Engine:
    """Makes the first checks. The target must be serving."""

    def __init__(
        self, target: Target, inputs: Sequence[Input], domain: Domain, settings: Settings, meter: Meter
    ) -> None:
        attack = settings.attack
        require(inputs, "there are no inputs to attack")
        for item in inputs:
            require(min(item.label or 0, item.target or 0) >= 0, f"input {item.id} has a negative label or target")
            require(item.target is None or attack.has_targeted_form, f"{type(attack).__name__} has no targeted form")
            require(item.target is None or (settings.top_k or 1) == 1, "a targeted goal takes no top_k")
        attack.check(settings.budget, len(inputs))
        self.connection = Connection(target, settings.batch_size, meter)
        self.stage = Stage(
            connection=self.connection,
            settings=settings,
            domain=domain,
            identity=defended_identity(target, settings.defenses),
            run_size=len(inputs),
            illustrated=frozenset(item.id for item in inputs[:ILLUSTRATED_INPUTS]),
        )
        self._check_first_inputs(inputs)
        self._check_feedback(max(max(item.label or 0, item.target or 0) for item in inputs))
        self.unbilled = self.under_way = 0

    def run(self, inputs: Sequence[Input], benign: Benign) -> Iterator[Record]:
        """Each input's record, in the order in which they end."""
        if inputs:
            detectors = deploy(self.stage.settings.detectors, self.connection, benign, self.stage.settings.budget)
            self.stage = replace(self.stage, detectors=detectors)
            self.unbilled += self.connection.rows  # the first input pays for what came before it
            retries = self.connection.retries
            for record in Scheduler[Record](self.connection).run(self._jobs(inputs)):
                self.under_way -= 1
                record.retries, retries = record.retries + retries, 0
                yield record

    def replay(self, finished: Sequence[Input], read: Callable[[str], Record]) -> float | None:
        """The share of some stored examples, which lie near the boundary, that still work. None if none can tell."""
        if self.connection.random or any(defense.random for defense in self.stage.settings.defenses):
            return None
        pairs = ((item, record) for item in finished if (record := read(item.id)).example_frequency == 1)
        jobs = [Episode(self.stage, item).replay(record) for item, record in islice(pairs, REPLAYED)]
        return sum(Scheduler[bool](self.connection).run(jobs)) / len(jobs) if jobs else None

    def _jobs(self, inputs: Sequence[Input]) -> Iterator[Job[Record] | None]:
        """Near the cap on queries they go one at a time, so that the cap cuts off one input and not many."""
        worst = most_rows(self.connection.target, self.stage.settings)
        for item in inputs:
            while self.under_way and self.connection.meter.left() < (self.under_way + 1) * worst:
                yield None
            overhead, self.unbilled = self.unbilled, 0
            self.under_way += 1
            yield Episode(self.stage, item, overhead).run()

    def _check_first_inputs(self, inputs: Sequence[Input]) -> None:
        """One bad input is that input's error. A fault on each of the first few is the run's."""
        faults = []
        for item in inputs[:INPUTS_TRIED]:
            try:
                return self._check(item)
            except (IncompleteError, UnfitModelError):
                raise
            except UsageError as fault:
                faults.append(fault)
        raise faults[0]

    def _check(self, item: Input) -> None:
        settings, domain, target, example = self.stage.settings, self.stage.domain, self.connection.target, item.read()
        target.attach(example, item.attached())
        checks.check(self.connection, example, domain, settings.rounded)
        parts: list[Attack | Guard] = [settings.attack, *settings.defenses, *settings.detectors]
        settings.attack.meet(target.network)
        with refusing_training_mode():
            for part in parts:
                part.to(target.device)
                part.check_input(domain.clip(example))

    def _check_feedback(self, highest: int) -> None:
        settings, classes = self.stage.settings, self.connection.classes
        require(highest < (classes or highest + 1), f"there is no class {highest}: the model has {classes} outputs")
        if (settings.top_k or 1) > 1:
            has_ranks = self.connection.output != "labels" and (classes or 0) > (settings.top_k or 1)
            require(has_ranks, f"top_k needs the scores of more than {settings.top_k} classes")
        if self.connection.output == "labels":
            require(settings.attack.feedback != "scores", "this attack needs scores, and the model returns labels")
            for defense in settings.defenses:
                require(not defense.needs_scores, f"{defense} needs scores, and the model returns labels")
