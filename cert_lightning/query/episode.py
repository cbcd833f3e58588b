"""One input from start to end: screen it, attack it, judge the result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.certify.confidence import chance_of_so_few_runs, upper_bound
from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.certify.sampler import chunks
from cert_lightning.core.devices import name_of
from cert_lightning.core.errors import IncompleteError, first_line, require
from cert_lightning.core.streams import digest, stream, stream_on
from cert_lightning.domains.base import Domain
from cert_lightning.query.attack import AttackEnded, Outcome, Problem
from cert_lightning.query.certificate import Certificate
from cert_lightning.query.connection import Connection
from cert_lightning.query.deployment import Deployed
from cert_lightning.query.illustrator import Illustrator
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.points import Array, Batches, Moves, Point, told
from cert_lightning.query.record import Record, Status
from cert_lightning.query.referee import Redraws, Referee
from cert_lightning.query.scheduler import Job
from cert_lightning.query.settings import Settings
from cert_lightning.targets.outputs import labels_of

STREAK_SAMPLES, STREAK_LEVEL = 100, 1e-4  # of the test for lasting draws, on a model that has no fingerprint


@dataclass(frozen=True)
class Input:
    """Read only when its attack starts, so that memory does not grow with the number of inputs."""

    id: str
    read: Callable[[], Tensor]
    label: int | None = None
    target: int | None = None
    examples: Callable[[], Sequence[Tensor]] = tuple  # inputs of the attacker's own that may meet the goal
    attached: Callable[[], Mapping[str, Tensor]] = dict  # what else the target's answers about it depend on


@dataclass(frozen=True, kw_only=True)
class Stage:
    """What all episodes of a run share."""

    connection: Connection
    settings: Settings
    domain: Domain
    identity: dict[str, Any]
    run_size: int
    illustrated: frozenset[str]  # the inputs that keep pictures for the report
    detectors: Sequence[Deployed] = ()


class Episode:
    def __init__(self, stage: Stage, item: Input, overhead: int = 0) -> None:
        settings, attack = stage.settings, stage.settings.attack
        self.stage, self.item, self.attack = stage, item, attack
        self.stream = partial(stream, settings.seed, item.id)
        self.ledger = Ledger(settings.budget, overhead=overhead)
        self.oracle = Oracle(
            stage.connection,
            self.ledger,
            stage.domain,
            self.stream,
            settings.defenses,
            stage.detectors,
            Bound(attack.norm, attack.epsilon),
            settings.rounded,
        )
        self.record = Record(item.id, label=item.label, target=item.target, norm=attack.norm, epsilon=attack.epsilon)
        self.record.surrogate = (attack.surrogate_identity() or {}).get("name")
        self.record.feedback = "labels" if "labels" in (attack.feedback, stage.connection.output) else "scores"
        self.allowance = stage.connection.target.overhead_share * settings.budget
        self.confirms = attack.epsilon is not None and not attack.certifies
        self.illustrator: Illustrator | None = None

    def replay(self, record: Record) -> Job[bool]:
        """Whether the model answers a stored record's input and example as it did."""
        assert record.adversarial is not None
        self.oracle.goal = Goal(record.prediction or 0, top_k=self.stage.settings.top_k or 1)
        yield from self.oracle.open(self.item.read(), self.item.attached())
        outputs = yield from self.oracle.consult(torch.stack([self.oracle.clean, record.adversarial]), alone=True)
        return labels_of(outputs).tolist() == [record.prediction, record.adversarial_label]

    def run(self) -> Job[Record]:
        try:
            yield from self._play()
        except IncompleteError:
            raise
        except Exception as error:  # it ends this input alone
            self.record.status, self.record.message = "error", first_line(error)
        ledger = self.ledger
        record = replace(
            self.record,
            queries=ledger.queries,
            overhead=ledger.overhead,
            unanswered=ledger.unanswered,
            retries=ledger.retries,
        )
        return self.oracle.monitor.noted_in(record)

    def _play(self) -> Job[None]:
        record = self.record
        yield from self.oracle.open(self.item.read(), self.item.attached())
        record.clean, redraws = self.oracle.clean, Redraws(self.oracle, self.allowance)
        goal = yield from self._screen(redraws)
        if goal is None:
            record.status = "already_wrong"
            return
        record.certified_radius = yield from self.oracle.certified_radius(goal.label)
        record.alpha = self.attack.risk(self.stage.run_size)
        if self.item.id in self.stage.illustrated:
            self.illustrator = Illustrator(record, goal)
        if self.attack.draws_on_device:
            self.oracle.follow_the_model()
        record.generator = name_of(self.oracle.clean_there.device)
        referee = Referee(redraws, goal, record)
        try:
            outcome = yield from self._attack(referee)
        except IncompleteError:
            raise
        except Exception:
            yield from referee.judge()
            raise
        succeeded = yield from referee.judge()
        if outcome:
            record.rpqs = outcome.rpqs if self.attack.certifies else None
        if outcome and outcome.certificate:
            yield from self._keep_certificate(outcome.certificate)
        if not (self.attack.certifies or record.certificate):
            record.success_frequency = record.example_frequency
        record.status = self._status(record.certificate is not None if self.attack.certifies else succeeded)
        if not record.fooled and (reason := self._why_undecided(redraws)):
            record.status, record.message = "undecided", reason

    def _screen(self, redraws: Redraws) -> Job[Goal | None]:
        """The goal, or None if the model's usual answer is wrong already."""
        top_k = self.stage.settings.top_k or 1
        if top_k > 1 and self.item.label is not None:
            self.oracle.goal = Goal(self.item.label, top_k=top_k)
        prediction = int((yield from redraws.usual(self.oracle.clean)).mode().values)
        require(prediction != NO_ANSWER or redraws.is_declared, "the model gives NaN or no answer for the clean input")
        self.record.prediction = prediction
        if prediction == NO_ANSWER or self.item.label not in (None, prediction):
            return None
        require(self.item.target != prediction, f"the target, {prediction}, is this input's own label")
        self.oracle.goal = Goal(prediction, self.item.target, top_k)
        return self.oracle.goal

    def _problem(self, referee: Referee) -> Problem:
        stage, oracle = self.stage, self.oracle
        return Problem(
            clean=oracle.clean.clone(),
            goal=referee.goal,
            feedback=self.record.feedback,
            confirmed=lambda: referee.confirmed.example.cpu() if referee.confirmed else None,
            domain=stage.domain,
            remaining=self.ledger.remaining,
            admit=oracle.admit,
            resolution=stage.domain.step if oracle.rounded else 0.0,
            stream=self.stream,
            examples=[example for example in self.item.examples() if example.shape == oracle.clean.shape],
            target=stage.identity | {name: digest(values) for name, values in oracle.attached.items()},
            run_size=stage.run_size,
            attached=oracle.attached,
            independently=oracle.independently,
            device=oracle.clean_there.device,
        )

    def _attack(self, referee: Referee) -> Job[Outcome | None]:
        ledger, problem = self.ledger, self._problem(referee)
        run = self.attack.run(problem)
        steps: Moves[Outcome | None] = run.moves if isinstance(run, Batches) and run.goal is problem.goal else run
        point, stops = self.oracle.point(self.record.feedback == "scores"), not self.attack.goes_on_after_success
        try:
            queries = next(steps)
            while left := ledger.remaining():
                if isinstance(queries, np.ndarray):
                    feedback, is_cut = (yield from self._ask_point(queries, point, referee)), False
                else:
                    feedback, is_cut = (yield from self._ask(queries, referee)), queries.shape[0] > left
                if is_cut or (stops and referee.confirmed):
                    break
                queries = steps.send(feedback)
            with suppress(AttackEnded):
                steps.throw(AttackEnded())
        except StopIteration as end:
            outcome: Outcome | None = end.value
            return outcome
        return None

    def _ask(self, queries: Tensor, referee: Referee) -> Job[Any]:
        earlier = self.ledger.queries
        answers = yield from self.oracle.query(queries)
        if self.illustrator:
            self.illustrator.observe(answers.received, enumerate(answers.listed), earlier)
        if (success := referee.observe(answers)) and self.confirms:
            yield from referee.confirm(success)
        gets_labels = self.record.feedback == "labels" or self.oracle.is_evidence
        return answers.labels if gets_labels else self._scores(answers.outputs)

    def _ask_point(self, values: Array, point: Point | None, referee: Referee) -> Job[Any]:
        ledger, goal, label = self.ledger, referee.goal, None
        if point and values.shape == point.shape:
            point.values = values
            yield point
            ledger.overhead, label = ledger.overhead + point.seen, point.label
        if point is None or label is None:
            require(values.ndim == self.oracle.clean.ndim, "the attack must yield a batch as a tensor, not as an array")
            return told(goal, (yield from self._ask(torch.from_numpy(values[None]), referee)))
        ledger.bill(1, 1)
        if label == NO_ANSWER:
            ledger.unanswered += 1
        elif label != goal.label:
            row, earlier = point.row, ledger.queries - 1 - point.row
            if self.illustrator:
                self.illustrator.observe(point.received, [(row, label)], earlier)
            success = referee.note(point.received, {row: label}, {row: point.distance}, earlier)
            if success and self.confirms:
                yield from referee.confirm(success)
        return point.margin if point.wants_margin else goal.is_met(label)

    def _scores(self, outputs: Tensor) -> Tensor:
        """On the scale of logits, unless a defense has made something else of them."""
        changed = any(defense.needs_scores for defense in self.oracle.defenses)
        return outputs if changed else self.stage.connection.logits(outputs)

    def _keep_certificate(self, certificate: Certificate) -> Job[None]:
        """Measure it on fresh samples. Withdrawing one that they cast doubt on can only make false ones rarer."""
        record, device, outputs = self.record, self.oracle.clean_there.device, []
        sampler, generator = certificate.sampler.to(device), stream_on(device, self.stream("referee"))
        count = max(self.stage.settings.referee_samples, 0 if self.stage.connection.fingerprint else STREAK_SAMPLES)
        count = int(max(0, min(count, self.allowance - self.ledger.overhead - 2)))  # the fingerprint takes two
        for rows in chunks(count, certificate.center):
            outputs.append((yield from self.oracle.consult(sampler.draw(rows, generator))))
        met = certificate.goal.met(labels_of(torch.cat(outputs))).tolist() if outputs else []
        is_steady = (yield from self.oracle.model_is_unchanged()) and chance_of_so_few_runs(met[:1000]) > STREAK_LEVEL
        require(is_steady, "the model's answers changed during the run, so no certificate holds: it may keep a state")
        if upper_bound(sum(met), len(met), certificate.alpha) < certificate.p:
            record.message = "the referee's samples refuted its certificate"
            return
        if self.illustrator:
            self.illustrator.keep_samples(outputs)
        record.certificate, record.lower_bound = certificate, certificate.lower_bound
        record.center_distance, record.success_frequency = certificate.distance, sum(met) / len(met) if met else None

    def _status(self, succeeded: bool) -> Status:
        if succeeded:
            return "success"
        if self.oracle.monitor.rejected:
            return "blocked"
        return "abstained" if self.attack.certifies else "failed"

    def _why_undecided(self, redraws: Redraws) -> str | None:
        """No answer is not robustness, unless the model, a defense or a detector is known to withhold answers."""
        ledger, rejected = self.ledger, self.oracle.monitor.rejected
        if not ledger.queries:
            return "the attack made no query"
        if self.stage.connection.target.abstains:
            return None
        silent, asked = ledger.unanswered - rejected, ledger.queries - rejected
        if self.oracle.may_abstain:
            silent, asked = ledger.silent_rows, ledger.queries + ledger.overhead
        if silent > asked / 2:
            return f"the model left {silent / asked:.0%} of the queries unanswered: if it means to, set its `abstains`"
        if silent and not redraws.shows_scores and self.record.prediction == 1:
            return "the model answers 1 or a negative label, which means no answer: number its classes from 0"
        return None
