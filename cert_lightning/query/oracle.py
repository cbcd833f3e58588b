"""The one way from a query to its answer, with the state that belongs to one input."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.certify.sampler import chunks
from cert_lightning.core.devices import LARGE, fetched, queues, sent
from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.base import Domain
from cert_lightning.query.connection import Connection
from cert_lightning.query.deployment import Deployed
from cert_lightning.query.guards import Ask, Defense
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.monitor import Monitor
from cert_lightning.query.points import Point
from cert_lightning.query.scheduler import Job, Request
from cert_lightning.targets.outputs import labels_of, withheld

NOT_FINITE = "the attack made a query that holds NaN or infinity"


class Answers(NamedTuple):
    received: Tensor  # the queries after clipping and rounding
    outputs: Tensor
    labels: Tensor
    listed: list[int]  # the same: lists are quicker than tensors of a few values
    distances: Tensor | None  # measured in advance for queries on a GPU, so that reading them waits for nothing


class Oracle:
    clean: Tensor
    clean_there: Tensor  # on the device where the attack makes its queries

    def __init__(
        self,
        connection: Connection,
        ledger: Ledger,
        domain: Domain,
        stream: Callable[[str], Generator],
        defenses: Sequence[Defense] = (),
        detectors: Sequence[Deployed] = (),
        bound: Bound = Bound(),  # noqa: B008 (frozen)
        rounded: bool = False,
    ) -> None:
        self.connection, self.ledger, self.domain = connection, ledger, domain
        self.defenses, self.bound, self.rounded = defenses, bound, rounded or connection.target.rounded
        self.monitor = Monitor(detectors, ledger, stream)
        self.may_abstain = any(defense.abstains for defense in defenses)
        self.attached: dict[str, Tensor] = {}
        self._attached_outputs: dict[str, Tensor] = {}
        self._attack_noise, self._referee_noise = stream("defense"), stream("defense for the referee")
        self.is_evidence = False
        self.goal: Goal | None = None  # for a top k, once the input's label is known

    def open(self, clean: Tensor, given: Mapping[str, Tensor]) -> Job[None]:
        """Take the input, and show the model whatever its answers about that input depend on."""
        self.attached = self.connection.target.attach(clean, given)
        self.domain.check(clean)
        self.clean = self.clean_there = self.domain.quantize(clean) if self.rounded else self.domain.clip(clean)
        for name, values in self.attached.items():
            self._attached_outputs[name] = yield from self._send(values[None], alone=True)

    def is_direct(self) -> bool:
        """Whether queries go to the model with no defense or detector on the way, which work on the host."""
        return not (self.defenses or self.monitor.watchers)

    def follow_the_model(self) -> None:
        """Let the attack make its queries on the model's GPU, if that saves anything."""
        device = self.connection.target.device
        if queues(device) and self.is_direct() and self.clean.numel() >= LARGE:
            self.clean_there = sent(self.clean, device)

    def point(self, wants_margin: bool) -> Point | None:
        """The request for single queries, if they need no work of their own."""
        if self.goal is None or self.goal.top_k > 1 or self.rounded or self.attached or self.connection.target.remote:
            return None
        return Point(self.clean.numpy(), self.goal, self.domain, self.bound, wants_margin) if self.is_direct() else None

    def admit(self, queries: Tensor) -> Tensor:
        """What the model would receive."""
        clipped = self.domain.clip(queries)
        return self.bound.quantize(clipped, self._clean_for(clipped), self.domain) if self.rounded else clipped

    @contextmanager
    def independently(self) -> Iterator[None]:
        """Queries made inside this are evidence: where rows might share anything, each goes by itself."""
        self.is_evidence = True
        try:
            yield
        finally:
            self.is_evidence = False

    def query(self, queries: Tensor) -> Job[Answers]:
        """Bill as many of an attack's queries as the budget allows."""
        ledger, shape, size = self.ledger, self.clean.shape, queries.shape
        if size[1:] != shape or not size[0]:
            raise UsageError(f"the attack must yield a batch of shape (n, *{tuple(shape)}), not {tuple(size)}")
        rows = min(size[0], ledger.remaining())
        received = self._received(queries[:rows] if rows < size[0] else queries)
        distances = None if received.is_cpu else fetched(self.bound.distances(received, self.clean_there))
        rejected = self.inspect(received) if self.monitor.watchers else None
        overhead, noise = ledger.overhead, self._attack_noise
        alone = self.is_evidence and self.connection.output == "labels"  # labels can hide that rows share something
        try:
            outputs = yield from self._behind(0, noise, self.is_evidence, alone)(received)
        except Exception:  # only what reached the model is billed
            ledger.bill(min(rows, seen := ledger.overhead - overhead), seen)
            raise
        ledger.bill(rows, ledger.overhead - overhead)  # also if a defense answered by itself
        require(distances is None or math.isfinite(distances.sum()), NOT_FINITE)
        outputs = self.goal.ranked(outputs) if self.goal else outputs
        if rejected is not None:
            outputs = withheld(outputs, rejected)
        labels = labels_of(outputs)
        listed = labels.tolist()
        ledger.unanswered += listed.count(NO_ANSWER)
        return Answers(received, outputs, labels, listed, distances)

    def inspect(self, queries: Tensor) -> Tensor:
        """Which of these the detectors reject. What they ask the model themselves is overhead."""
        before = self.connection.rows
        try:
            return self.monitor.inspect(queries)
        finally:
            self.ledger.overhead += self.connection.rows - before

    def consult(self, inputs: Tensor, alone: bool = False) -> Job[Tensor]:
        """Ask independently, outside the budget and past the detectors, on fresh defense noise."""
        outputs = yield from self._behind(0, self._referee_noise, evidence=True, alone=alone)(inputs)
        return self.goal.ranked(outputs) if self.goal else outputs

    def repeat(self, example: Tensor, count: int, alone: bool = False) -> Job[Tensor]:
        """Consult the model on copies of one input."""
        outputs = []
        for rows in chunks(count, example):
            outputs.append((yield from self.consult(example.expand(rows, *example.shape).clone(), alone)))
        return torch.cat(outputs)

    def certified_radius(self, label: int) -> Job[float | None]:
        """Only the outermost defense can promise anything about the whole."""
        if not self.defenses:
            return None
        noise = self._referee_noise
        return (yield from self.defenses[0].radius(self.clean, label, noise, self._behind(1, noise, evidence=True)))

    def model_is_unchanged(self) -> Job[bool]:
        """Whether it still answers as it did in the first checks, as far as that can be told."""
        fingerprint = self.connection.fingerprint
        if fingerprint is None:
            return True
        return self.connection.same(fingerprint.outputs, (yield from self._send(fingerprint.inputs, alone=True)))

    def _received(self, queries: Tensor) -> Tensor:
        """Queries that are in range already go on uncopied, unless a guard could change or keep them."""
        if queries.requires_grad or queries.dtype != torch.float32:
            queries = queries.detach().float()
        if queries.is_cpu:
            values = queries.numpy()
            least, most = float(values.min()), float(values.max())
            require(math.isfinite(most - least), NOT_FINITE)
            if self.domain.low <= least and most <= self.domain.high and not self.rounded and self.is_direct():
                return queries
        return self.admit(queries)

    def _clean_for(self, inputs: Tensor) -> Tensor:
        return self.clean if inputs.is_cpu else self.clean_there

    def _behind(self, skipped: int, generator: Generator, evidence: bool = False, alone: bool = False) -> Ask:
        """The way to the model through all defenses but the first `skipped`."""

        def ask(inputs: Tensor) -> Job[Tensor]:
            inputs = self.domain.clip(inputs) if skipped else inputs
            if skipped == len(self.defenses):
                return self._ask_model(inputs, alone or (evidence and not self.connection.independent_rows))
            defense, rest = self.defenses[skipped], self._behind(skipped + 1, generator, evidence, alone)
            if evidence and not defense.independent_rows:
                return _row_by_row(lambda row: defense.answer(row, generator, rest), inputs)
            return defense.answer(inputs, generator, rest)

        return ask

    def _ask_model(self, inputs: Tensor, alone: bool) -> Job[Tensor]:
        outputs = self.connection.target.decide((yield from self._send(inputs, alone)), self._attached_outputs)
        if self.may_abstain:  # the defense would pass the model's silence off as its own abstention
            self.ledger.silent_rows += labels_of(outputs).tolist().count(NO_ANSWER)
        return labels_of(outputs) if self.connection.output == "labels" else outputs

    def _send(self, inputs: Tensor, alone: bool) -> Job[Tensor]:
        yield (request := Request(inputs, alone))
        self.ledger.overhead += request.seen
        self.ledger.retries += request.retries
        return request.result()


def _row_by_row(ask: Ask, inputs: Tensor) -> Job[Tensor]:
    outputs = []
    for row in inputs.split(1):
        outputs.append((yield from ask(row)))
    return torch.cat(outputs)
