"""The paper's randomized parallel query (Algorithm 1)."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.certify import confidence
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.query.attack import Steps

KEPT_CHUNKS = 4  # of failed samples, which bounds the memory


@dataclass(frozen=True, eq=False)
class Reading:
    center: Tensor
    bound: float
    passed: bool
    failures: Tensor  # samples that did not meet the goal


class ParallelQuery:
    """Reads the success rate at one centre after another, and remembers those whose bound reached p."""

    def __init__(self, certifier: Certifier, samples: int) -> None:
        self.certifier, self.problem, self.samples = certifier, certifier.problem, samples
        self.generator = self.problem.stream("search")
        self.passed: list[tuple[Tensor, float]] = []  # each with its observed rate
        self.needed = bisect_left(
            range(samples + 1),
            certifier.p,
            key=lambda count: confidence.lower_bound(count, samples, certifier.alpha),
        )

    def affordable(self) -> bool:
        """Whether one more leaves enough to certify the best centre so far."""
        p = self.certifier.p
        rate = self.passed[-1][1] if self.passed else 1.0
        return self.problem.remaining() >= self.samples + 2 * self.certifier.cost(rate - (rate - p) / 4)

    def read(self, center: Tensor, decide_only: bool = False) -> Steps[Reading]:
        """With `decide_only` it stops once the rest cannot change whether it passes: same decision, fewer queries."""
        certifier, goal = self.certifier, self.problem.goal
        certifier.rpqs += 1
        sampler = replace(certifier.sampler, center=center)
        successes, seen, failures = 0, 0, center.new_empty(0, *center.shape)
        while rows := self._next_rows(successes, seen, decide_only):
            samples = sampler.draw(min(rows, chunk_rows(center)), self.generator)
            fooled = goal.met((yield samples))
            successes, seen = successes + int(fooled.sum()), seen + len(samples)
            if not decide_only and len(failures) < KEPT_CHUNKS * chunk_rows(center):
                failures = torch.cat([failures, samples[~fooled]])
        if passed := successes >= self.needed:
            self.passed.append((center, successes / seen))
        return Reading(center, confidence.lower_bound(successes, self.samples, certifier.alpha), passed, failures)

    def _next_rows(self, successes: int, seen: int, decide_only: bool) -> int:
        left = self.samples - seen
        until_decided = min(self.needed - successes, successes + left - self.needed + 1)
        if not decide_only:
            return left
        return min(left, max(until_decided, self.samples // 10)) if until_decided > 0 else 0
