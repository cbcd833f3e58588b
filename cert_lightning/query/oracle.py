"""The one way from a query to its answer, with the state that belongs to one input."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.certify.sampler import Sampler, chunks
from cert_lightning.domains import Domain
from cert_lightning.errors import UsageError, require
from cert_lightning.models import Verifier
from cert_lightning.query.guards import Ask, Defense
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.scheduler import Job, Request
from cert_lightning.query.surveillance import Deployed, Surveillance
from cert_lightning.query.target import labels_of


class Oracle:
    def __init__(
        self,
        ledger: Ledger,
        domain: Domain,
        stream: Callable[[str], Generator],
        defenses: Sequence[Defense] = (),
        detectors: Sequence[Deployed] = (),
        rounded: bool = False,
    ) -> None:
        self.ledger, self.domain, self.defenses = ledger, domain, defenses
        self.surveillance = Surveillance(detectors, ledger, stream)
        self._admit = domain.quantize if rounded else domain.clip
        self._attack_noise, self._referee_noise = stream("defense"), stream("defense for the referee")
        self._decide: Callable[[Tensor], Tensor] | None = None

    def enrol(self, verifier: Verifier, clip: Tensor) -> Job[None]:
        """All inputs share the encoder, and so its batches. Each compares the embeddings with its own enrolment's."""
        enrolled = yield from self._ask_model(clip[None])
        self._decide = lambda embeddings: verifier.decide(enrolled, embeddings)

    def query(self, queries: Tensor, shape: torch.Size) -> Job[tuple[Tensor, Tensor]]:
        """Bill as many of an attack's queries as the budget allows. Returns what was received, and the outputs."""
        if queries.shape[1:] != shape or not len(queries):
            raise UsageError(f"the attack must yield a batch of shape (n, *{tuple(shape)}), not {tuple(queries.shape)}")
        require(math.isfinite(queries.sum()), "the attack made a query that holds NaN or infinity")
        remaining = self.ledger.remaining()
        received = self._admit((queries[:remaining] if len(queries) > remaining else queries).detach().float())
        rejected = self.surveillance.inspect(received) if self.surveillance.watchers else None
        overhead = self.ledger.overhead
        try:
            outputs = yield from self._behind(0, self._attack_noise)(received)
        except Exception:  # only what reached the model is billed
            self.ledger.bill(min(len(received), seen := self.ledger.overhead - overhead), seen)
            raise
        self.ledger.bill(len(received), self.ledger.overhead - overhead)  # also if a defense answered by itself
        if rejected is not None:
            outputs[rejected] = NO_ANSWER if outputs.ndim == 1 else torch.nan
        return received, outputs

    def consult(self, inputs: Tensor) -> Job[Tensor]:
        """Ask outside the budget and past the detectors, on fresh defense noise."""
        return self._behind(0, self._referee_noise)(inputs)

    def count_successes(
        self, sampler: Sampler, goal: Goal, count: int, generator: Generator, kept: list[Tensor] | None = None
    ) -> Job[int]:
        successes = 0
        for rows in chunks(count, sampler.center):
            outputs = yield from self.consult(sampler.draw(rows, generator))
            successes += int(goal.met(labels_of(outputs)).sum())
            if kept is not None:
                kept.append(outputs)
        return successes

    def certified_radius(self, example: Tensor, label: int) -> Job[float | None]:
        """Only the outermost defense can promise anything about the whole."""
        if not self.defenses:
            return None
        noise = self._referee_noise
        return (yield from self.defenses[0].radius(example, label, noise, self._behind(1, noise)))

    def _behind(self, skipped: int, generator: Generator) -> Ask:
        """The way to the model through all defenses but the first `skipped`."""

        def ask(inputs: Tensor) -> Job[Tensor]:
            inputs = self.domain.clip(inputs) if skipped else inputs
            if skipped == len(self.defenses):
                return self._ask_model(inputs)
            return self.defenses[skipped].answer(inputs, generator, self._behind(skipped + 1, generator))

        return ask

    def _ask_model(self, inputs: Tensor) -> Job[Tensor]:
        request = Request(inputs)
        yield request
        self.ledger.overhead += request.seen
        if request.error is not None:
            raise request.error
        outputs = torch.cat(request.outputs) if len(request.outputs) > 1 else request.outputs[0]
        return self._decide(outputs) if self._decide else outputs
