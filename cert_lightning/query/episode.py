"""One input from start to end: screen it, attack it, judge the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.domains import Domain
from cert_lightning.errors import UsageError, first_line, require
from cert_lightning.models.verifier import Verifier, check_speech
from cert_lightning.query.attack import Attack, Outcome, Problem
from cert_lightning.query.guards import Defense
from cert_lightning.query.illustrator import Illustrator
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.record import Record
from cert_lightning.query.referee import Referee, within
from cert_lightning.query.scheduler import Job
from cert_lightning.query.surveillance import Deployed
from cert_lightning.query.target import labels_of
from cert_lightning.streams import digest, stream


@dataclass(frozen=True)
class Input:
    """Read only when its attack starts, so that memory does not grow with the number of inputs."""

    id: str
    read: Callable[[], Tensor]
    label: int | None = None
    target: int | None = None
    examples: Callable[[], Sequence[Tensor]] = tuple  # inputs of the attacker's own that may meet the goal
    enrolment: Callable[[], Tensor] | None = None  # for a verifier, in place of its own


@dataclass(frozen=True)
class Plan:
    """What is the same for every input of a run."""

    attack: Attack
    budget: int
    seed: int
    domain: Domain
    defenses: Sequence[Defense]
    detectors: Sequence[Deployed]
    referee_samples: int
    rounded: bool  # whether the model accepts only what a file can hold
    verifier: Verifier | None
    identity: dict[str, Any]
    surrogate: str | None
    run_size: int
    illustrated: frozenset[str]  # the inputs that keep pictures for the report


class Episode:
    def __init__(self, plan: Plan, item: Input, overhead: int = 0) -> None:
        self.plan, self.item = plan, item
        self.stream = partial(stream, plan.seed, item.id)
        self.ledger = Ledger(plan.budget, overhead=overhead)
        self.oracle = Oracle(self.ledger, plan.domain, self.stream, plan.defenses, plan.detectors, plan.rounded)
        self.record = Record(item.id, label=item.label, target=item.target, surrogate=plan.surrogate)
        self.enrolment: Tensor | None = None
        self.illustrator: Illustrator | None = None

    def run(self) -> Job[Record]:
        try:
            yield from self._play()
        except Exception as error:  # it ends this input alone, and no result comes of it
            self.record.status, self.record.message = "error", first_line(error)
        watch = self.oracle.surveillance
        rates = [each.false_positives / each.benign for each in watch.detections.values() if each.benign]
        return replace(
            self.record,
            queries=self.ledger.queries,
            overhead=self.ledger.overhead,
            detected=watch.by_any.flagged > 0,
            queries_to_detection=watch.by_any.first,
            flagged_queries=watch.by_any.flagged,
            false_positive_rate=min(1.0, sum(rates)) if rates else None,
            detections=watch.detections,
        )

    def _play(self) -> Job[None]:
        clean = self.item.read()
        if self.plan.verifier:
            yield from self._enrol(self.plan.verifier, clean)
        self.plan.domain.check(clean)
        self.record.clean = clean = self.plan.domain.clip(clean)
        referee = Referee(self.oracle, clean, self.plan.attack.norm)
        goal = yield from self._screen(referee)
        if goal is None:
            self.record.status = "already_wrong"
            return
        self.record.certified_radius = yield from self.oracle.certified_radius(clean, goal.label)
        if self.item.id in self.plan.illustrated:
            self.illustrator = Illustrator(self.record, goal)
        outcome = yield from self._attack(goal, referee)
        self.record.trace = referee.trace
        if self.plan.attack.certifies:
            yield from self._judge_certificate(outcome, goal, referee)
        else:
            yield from self._judge_best_query(goal, referee)
        if self.record.status != "success" and self.oracle.surveillance.rejected:
            self.record.status = "blocked"

    def _enrol(self, verifier: Verifier, clip: Tensor) -> Job[None]:
        check_speech(clip)
        given = self.item.enrolment() if self.item.enrolment else verifier.enrolment
        if given is None:
            raise UsageError("a verifier needs an enrolment clip")
        self.enrolment = check_speech(given, "the enrolment clip")
        yield from self.oracle.enrol(verifier, self.enrolment)

    def _screen(self, referee: Referee) -> Job[Goal | None]:
        """The goal, or None if the model's usual answer is wrong already."""
        prediction = int((yield from referee.redraw(referee.clean)).mode().values)
        may_abstain = any(defense.abstains for defense in self.plan.defenses)
        require(prediction != NO_ANSWER or may_abstain, "the model gives NaN or no answer for the clean input")
        self.record.prediction = prediction
        if prediction == NO_ANSWER or self.item.label not in (None, prediction):
            return None
        require(self.item.target != prediction, f"the target, {prediction}, is this input's own label")
        return Goal(prediction, self.item.target)

    def _attack(self, goal: Goal, referee: Referee) -> Job[Outcome | None]:
        plan, attack, clean = self.plan, self.plan.attack, referee.clean
        examples = [example for example in self.item.examples() if example.shape == clean.shape]
        enrolled = {} if self.enrolment is None else {"enrolment": digest(self.enrolment)}
        steps = attack.run(
            Problem(
                clean.clone(),
                goal,
                plan.domain,
                self.ledger.remaining,
                self.stream,
                examples,
                plan.identity | enrolled,
                plan.run_size,
                self.enrolment,
            )
        )
        answer: Any = None
        while True:
            try:
                queries = steps.send(answer)
            except StopIteration as end:
                outcome: Outcome | None = end.value
                return outcome
            if not self.ledger.remaining():
                return None
            received, outputs = yield from self.oracle.query(queries, clean.shape)
            labels = labels_of(outputs)
            if self.illustrator:
                self.illustrator.observe(received, labels, self.ledger.queries)
            if not attack.certifies and any(map(goal.is_met, labels.tolist())):
                referee.observe(received, goal.met(labels))
                if attack.epsilon is not None and within(referee.best_distance, attack.epsilon):
                    return None
            if len(received) < len(queries):
                return None
            answer = labels if attack.feedback == "labels" else outputs

    def _judge_best_query(self, goal: Goal, referee: Referee) -> Job[None]:
        record = self.record
        record.status = "failed"
        if referee.best is not None:
            frequency = yield from self._keep_example(referee.best, goal, referee)
            record.success_frequency = frequency
            if frequency >= 0.5 and within(referee.best_distance, self.plan.attack.epsilon):
                record.status = "success"

    def _judge_certificate(self, outcome: Outcome | None, goal: Goal, referee: Referee) -> Job[None]:
        record, samples = self.record, self.plan.referee_samples
        record.status = "abstained"
        if outcome is None:
            return
        record.alpha, record.rpqs, certificate = outcome.alpha, outcome.rpqs, outcome.certificate
        if certificate is None or outcome.example is None:
            return
        outputs: list[Tensor] = []
        kept, generator = outputs if self.illustrator else None, self.stream("referee")
        successes = yield from self.oracle.count_successes(certificate.sampler, goal, samples, generator, kept)
        if self.illustrator:
            self.illustrator.keep_samples(outputs)
        yield from self._keep_example(outcome.example, goal, referee)
        record.success_frequency = successes / samples if samples else None
        record.certificate, record.lower_bound = certificate, certificate.lower_bound
        record.center_distance = certificate.distance
        record.status = "success" if within(certificate.distance, self.plan.attack.epsilon) else "failed"

    def _keep_example(self, example: Tensor, goal: Goal, referee: Referee) -> Job[float]:
        labels = yield from referee.redraw(example)
        frequency = float(goal.met(labels).double().mean())
        self.record.saved_frequency = frequency
        if not (saved := self.plan.domain.quantize(example)).equal(example):
            self.record.saved_frequency = float(goal.met((yield from referee.redraw(saved))).double().mean())
        self.record.l2_distance = float(example.dist(referee.clean))
        if example.ndim == 1 and self.record.l2_distance and referee.clean.any():
            self.record.snr = 20 * math.log10(float(referee.clean.norm()) / self.record.l2_distance)
        self.record.adversarial_label = int(labels.mode().values)
        self.record.adversarial, self.record.example_frequency = example, frequency
        self.record.distance = float(referee.distances(example[None]))
        return frequency
