"""One input from start to end: screen it, attack it, judge the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.certify.certificate import Certificate
from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.certify.sampler import chunks
from cert_lightning.domains import Domain
from cert_lightning.errors import UsageError, first_line, require
from cert_lightning.models.verifier import Verifier, check_speech
from cert_lightning.query.attack import Attack, AttackEnded, Outcome, Problem, Steps
from cert_lightning.query.guards import Defense
from cert_lightning.query.illustrator import Illustrator
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.record import Record, Status
from cert_lightning.query.referee import Redraws, Referee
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
    abstains: bool


class Episode:
    def __init__(self, plan: Plan, item: Input, overhead: int = 0) -> None:
        self.plan, self.item = plan, item
        self.stream = partial(stream, plan.seed, item.id)
        self.ledger = Ledger(plan.budget, overhead=overhead)
        self.bound = Bound(plan.attack.norm, None if plan.attack.certifies else plan.attack.epsilon)
        self.record = Record(item.id, label=item.label, target=item.target, surrogate=plan.surrogate)
        self.record.norm, self.record.epsilon = self.bound.norm, self.bound.epsilon
        self.oracle: Oracle
        self.enrolment: Tensor | None = None
        self.illustrator: Illustrator | None = None

    def run(self) -> Job[Record]:
        try:
            yield from self._play()
        except Exception as error:  # it ends this input alone
            self.record.status, self.record.message = "error", first_line(error)
        ledger = self.ledger
        record = replace(self.record, queries=ledger.queries, overhead=ledger.overhead, unanswered=ledger.unanswered)
        return self.oracle.surveillance.noted_in(record) if hasattr(self, "oracle") else record

    def _play(self) -> Job[None]:
        plan, record, clean = self.plan, self.record, self.item.read()
        if plan.verifier:
            check_speech(clean)
        plan.domain.check(clean)
        self.oracle = Oracle(
            self.ledger, clean, plan.domain, self.stream, plan.defenses, plan.detectors, self.bound, plan.rounded
        )
        if plan.verifier:
            yield from self._enrol(plan.verifier)
        record.clean, redraws = self.oracle.clean, Redraws(self.oracle, False)
        goal = yield from self._screen(redraws)
        if goal is None:
            record.status = "already_wrong"
            return
        record.certified_radius = yield from self.oracle.certified_radius(goal.label)
        record.alpha = plan.attack.risk(plan.run_size)
        if self.item.id in plan.illustrated:
            self.illustrator = Illustrator(record, goal)
        referee = Referee(redraws, goal, record)
        try:
            outcome = yield from self._attack(referee)
        except Exception:
            yield from referee.judge()
            raise
        succeeded = yield from referee.judge()
        if outcome:
            record.rpqs = outcome.rpqs
        if outcome and outcome.certificate:
            yield from self._keep_certificate(outcome.certificate)
        if not plan.attack.certifies:
            record.success_frequency = record.example_frequency
        record.status = self._status(record.certificate is not None if plan.attack.certifies else succeeded)
        if not record.fooled and (reason := self._why_undecided(redraws)):
            record.status, record.message = "undecided", reason

    def _enrol(self, verifier: Verifier) -> Job[None]:
        given = self.item.enrolment() if self.item.enrolment else verifier.enrolment
        if given is None:
            raise UsageError("a verifier needs an enrolment clip")
        self.enrolment = check_speech(given, "the enrolment clip")
        yield from self.oracle.enrol(verifier, self.enrolment)

    def _screen(self, redraws: Redraws) -> Job[Goal | None]:
        """The goal, or None if the model's usual answer is wrong already."""
        prediction = int((yield from redraws.usual(self.oracle.clean)).mode().values)
        may_abstain = self.plan.abstains or self.oracle.may_abstain
        require(prediction != NO_ANSWER or may_abstain, "the model gives NaN or no answer for the clean input")
        self.record.prediction = prediction
        if prediction == NO_ANSWER or self.item.label not in (None, prediction):
            return None
        require(self.item.target != prediction, f"the target, {prediction}, is this input's own label")
        return Goal(prediction, self.item.target)

    def _problem(self, goal: Goal) -> Problem:
        plan, clean = self.plan, self.oracle.clean
        enrolled = {} if self.enrolment is None else {"enrolment": digest(self.enrolment)}
        return Problem(
            clean=clean.clone(),
            goal=goal,
            domain=plan.domain,
            remaining=self.ledger.remaining,
            admit=self.oracle.admit,
            resolution=plan.domain.step if plan.rounded else 0.0,
            stream=self.stream,
            examples=[example for example in self.item.examples() if example.shape == clean.shape],
            target=plan.identity | enrolled,
            run_size=plan.run_size,
            enrolment=self.enrolment,
        )

    def _attack(self, referee: Referee) -> Job[Outcome | None]:
        attack, feedback = self.plan.attack, None
        steps = attack.run(self._problem(referee.goal))
        stops_at_success = attack.epsilon is not None and not attack.certifies
        while True:
            try:
                queries = steps.send(feedback)  # type: ignore[arg-type]
            except StopIteration as end:
                outcome: Outcome | None = end.value
                return outcome
            if not self.ledger.remaining():
                return _end(steps)
            answers = yield from self.oracle.query(queries)
            if self.illustrator:
                self.illustrator.observe(answers.received, answers.labels, self.ledger.queries)
            success = referee.observe(answers)
            if success and stops_at_success and (yield from referee.confirm(success)):
                return _end(steps)
            if len(answers.received) < len(queries):
                return _end(steps)
            feedback = answers.labels if attack.feedback == "labels" else answers.outputs

    def _keep_certificate(self, certificate: Certificate) -> Job[None]:
        record, generator = self.record, self.stream("referee")
        outputs = []
        for rows in chunks(self.plan.referee_samples, certificate.center):
            outputs.append((yield from self.oracle.consult(certificate.sampler.draw(rows, generator))))
        if outputs:
            record.success_frequency = float(certificate.goal.met(labels_of(torch.cat(outputs))).double().mean())
        if self.illustrator:
            self.illustrator.keep_samples(outputs)
        record.certificate, record.lower_bound = certificate, certificate.lower_bound
        record.center_distance = certificate.distance

    def _status(self, succeeded: bool) -> Status:
        attack = self.plan.attack
        if succeeded:
            return "success" if (self.record.center_distance or 0) <= Bound(epsilon=attack.epsilon).limit else "failed"
        if self.oracle.surveillance.rejected:
            return "blocked"
        return "abstained" if attack.certifies else "failed"

    def _why_undecided(self, redraws: Redraws) -> str | None:
        """No answer is not robustness, unless the model, a defense or a detector is known to withhold answers."""
        ledger, rejected = self.ledger, self.oracle.surveillance.rejected
        if not ledger.queries:
            return "the attack made no query"
        if self.plan.abstains:
            return None
        silent, asked = ledger.unanswered - rejected, ledger.queries - rejected
        if self.oracle.may_abstain:
            silent, asked = ledger.silent_rows, ledger.queries + ledger.overhead
        if silent > asked / 2:
            return f"the model left {silent / asked:.0%} of the queries unanswered: if it means to, set its `abstains`"
        if silent and not redraws.shows_scores and self.record.prediction == 1:
            return "the model answers 1 or a negative label, which means no answer: number its classes from 0"
        return None


def _end(steps: Steps[Outcome | None]) -> Outcome | None:
    try:
        steps.throw(AttackEnded())
    except StopIteration as end:
        outcome: Outcome | None = end.value
        return outcome
    except AttackEnded:
        pass
    return None
