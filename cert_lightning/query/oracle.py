"""The one way from a query to its answer, with the state that belongs to one input."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.certify.sampler import chunks
from cert_lightning.domains import Domain
from cert_lightning.errors import UsageError, require
from cert_lightning.models import Verifier
from cert_lightning.query.guards import Ask, Defense
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.scheduler import Job, Request
from cert_lightning.query.surveillance import Deployed, Surveillance
from cert_lightning.query.target import labels_of, withheld


class Answers(NamedTuple):
    received: Tensor  # the queries after clipping and rounding
    outputs: Tensor
    labels: Tensor


class Oracle:
    def __init__(
        self,
        ledger: Ledger,
        clean: Tensor,
        domain: Domain,
        stream: Callable[[str], Generator],
        defenses: Sequence[Defense] = (),
        detectors: Sequence[Deployed] = (),
        bound: Bound = Bound(),  # noqa: B008 (frozen)
        rounded: bool = False,
    ) -> None:
        self.ledger, self.domain, self.defenses, self.bound, self.rounded = ledger, domain, defenses, bound, rounded
        self.clean = domain.quantize(clean) if rounded else domain.clip(clean)
        self.surveillance = Surveillance(detectors, ledger, stream)
        self.may_abstain = any(defense.abstains for defense in defenses)
        self._attack_noise, self._referee_noise = stream("defense"), stream("defense for the referee")
        self._decide: Callable[[Tensor], Tensor] | None = None

    def enrol(self, verifier: Verifier, clip: Tensor) -> Job[None]:
        """All inputs share the encoder, and so its batches. Each compares the embeddings with its own enrolment's."""
        enrolled = yield from self._ask_model(clip[None])
        self._decide = lambda embeddings: verifier.decide(enrolled, embeddings)

    def admit(self, queries: Tensor) -> Tensor:
        """What the model would receive."""
        clipped = self.domain.clip(queries)
        return self.bound.quantize(clipped, self.clean, self.domain) if self.rounded else clipped

    def query(self, queries: Tensor) -> Job[Answers]:
        """Bill as many of an attack's queries as the budget allows."""
        ledger, shape = self.ledger, self.clean.shape
        if queries.shape[1:] != shape or not len(queries):
            raise UsageError(f"the attack must yield a batch of shape (n, *{tuple(shape)}), not {tuple(queries.shape)}")
        require(math.isfinite(queries.sum()), "the attack made a query that holds NaN or infinity")
        remaining = ledger.remaining()
        received = self.admit((queries[:remaining] if len(queries) > remaining else queries).detach().float())
        rejected = self.surveillance.inspect(received) if self.surveillance.watchers else None
        overhead = ledger.overhead
        try:
            outputs = yield from self._behind(0, self._attack_noise)(received)
        except Exception:  # only what reached the model is billed
            ledger.bill(min(len(received), seen := ledger.overhead - overhead), seen)
            raise
        ledger.bill(len(received), ledger.overhead - overhead)  # also if a defense answered by itself
        if rejected is not None:
            outputs = withheld(outputs, rejected)
        labels = labels_of(outputs)
        ledger.unanswered += labels.tolist().count(NO_ANSWER)
        return Answers(received, outputs, labels)

    def consult(self, inputs: Tensor, alone: bool = False) -> Job[Tensor]:
        """Ask outside the budget and past the detectors, on fresh defense noise."""
        return self._behind(0, self._referee_noise, alone)(inputs)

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
        return (yield from self.defenses[0].radius(self.clean, label, noise, self._behind(1, noise)))

    def _behind(self, skipped: int, generator: Generator, alone: bool = False) -> Ask:
        """The way to the model through all defenses but the first `skipped`."""

        def ask(inputs: Tensor) -> Job[Tensor]:
            inputs = self.domain.clip(inputs) if skipped else inputs
            if skipped == len(self.defenses):
                return self._ask_model(inputs, alone)
            return self.defenses[skipped].answer(inputs, generator, self._behind(skipped + 1, generator, alone))

        return ask

    def _ask_model(self, inputs: Tensor, alone: bool = False) -> Job[Tensor]:
        request = Request(inputs, alone)
        yield request
        self.ledger.overhead += request.seen
        if request.error is not None:
            raise request.error
        outputs = torch.cat(request.outputs) if len(request.outputs) > 1 else request.outputs[0]
        outputs = self._decide(outputs) if self._decide else outputs
        if self.may_abstain:  # the defense would pass the model's silence off as its own abstention
            self.ledger.silent_rows += labels_of(outputs).tolist().count(NO_ANSWER)
        return outputs
