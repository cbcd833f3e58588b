"""The one way from a query to its answer, with the state that belongs to one input."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.certify.sampler import Sampler, chunks
from cert_lightning.domains import Domain
from cert_lightning.errors import UsageError, require
from cert_lightning.query.guards import Defense, Detector
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.scheduler import Job, Request
from cert_lightning.query.target import labels_of


class Oracle:
    def __init__(
        self,
        ledger: Ledger,
        domain: Domain,
        stream: Callable[[str], Generator],
        defenses: Sequence[Defense] = (),
        detectors: Sequence[Detector] = (),
        rounded: bool = False,
    ) -> None:
        self.ledger, self.domain, self.defenses = ledger, domain, defenses
        self._admit = domain.quantize if rounded else domain.clip
        self._attack_noise, self._referee_noise = stream("defense"), stream("defense for the referee")
        self._watchers = [
            (detector.watch(stream(f"detector {index}")), detector.reject) for index, detector in enumerate(detectors)
        ]
        self.flagged = self.rejected = 0
        self.first_flagged: int | None = None

    def query(self, queries: Tensor, shape: torch.Size) -> Job[tuple[Tensor, Tensor]]:
        """Bill as many of an attack's queries as the budget allows. Returns what was received, and the outputs."""
        if queries.shape[1:] != shape or not len(queries):
            raise UsageError(f"the attack must yield a batch of shape (n, *{tuple(shape)}), not {tuple(queries.shape)}")
        require(math.isfinite(queries.sum()), "the attack made a query that holds NaN or infinity")
        remaining = self.ledger.remaining()
        received = self._admit((queries[:remaining] if len(queries) > remaining else queries).detach().float())
        rejected = self._detect(received) if self._watchers else None
        outputs = yield from self._answer(received, self._attack_noise, billable=len(received))
        if rejected is not None:
            outputs[rejected] = NO_ANSWER if outputs.ndim == 1 else torch.nan
        return received, outputs

    def consult(self, inputs: Tensor) -> Job[Tensor]:
        """Ask outside the budget and past the detectors, on fresh defense noise."""
        return self._answer(inputs, self._referee_noise, billable=0)

    def count_successes(self, sampler: Sampler, goal: Goal, count: int, generator: Generator) -> Job[int]:
        successes = 0
        for rows in chunks(count, sampler.center):
            outputs = yield from self.consult(sampler.draw(rows, generator))
            successes += int(goal.met(labels_of(outputs)).sum())
        return successes

    def _answer(self, inputs: Tensor, generator: Generator, billable: int) -> Job[Tensor]:
        for defense in self.defenses:
            inputs = self.domain.clip(defense.before(inputs, generator))
        request = Request(inputs)
        yield request
        self.ledger.charge(request.seen, billable)
        if request.error is not None:
            raise request.error
        outputs = torch.cat(request.outputs) if len(request.outputs) > 1 else request.outputs[0]
        for defense in reversed(self.defenses):
            require(outputs.ndim == 2 or not defense.needs_scores, f"{defense} needs a model that returns scores")
            outputs = defense.after(outputs, generator)
        return outputs

    def _detect(self, queries: Tensor) -> Tensor:
        flagged, rejected = torch.zeros(2, len(queries), dtype=torch.bool)
        for watcher, rejects in self._watchers:
            flags = watcher(queries)
            flagged |= flags
            rejected |= flags & rejects
        if self.first_flagged is None and flagged.any():
            self.first_flagged = self.ledger.queries + int(flagged.nonzero()[0]) + 1
        self.flagged += int(flagged.sum())
        self.rejected += int(rejected.sum())
        return rejected
