"""A detector that compares queries answers only one near the input, so that one is rehearsed in disguise first."""

from collections import deque
from itertools import compress

import torch
from torch import Tensor

from cert_lightning.attacks.adaptive.courier import Courier, refused
from cert_lightning.attacks.vectors import TINY
from cert_lightning.certify.bound import Bound
from cert_lightning.query.attack import Problem, Steps
from cert_lightning.targets.outputs import labels_of

RECENT = 8  # successes, whose mean cancels the attack's probes
RECENCY = 1.15  # the weight of each, beside the one before
REHEARSALS = (1.0, 0.9, 0.9, 1.0, 0.8, 0.9, 1.0, 0.8)  # shares of the perturbation that must all meet the goal
FARTHEST, NEAREST = 3.0, 1.25  # the example's perturbation as a multiple of that mean
SPACING, FEWEST_BETWEEN = 0.1, 10  # from one try to the next: as a share of the queries so far, and in queries
SAFE, RISKY = 30, 150  # queries since a refusal: some detectors forget at each flag, and then slowly remember again
RESERVE = 24  # queries for the last try


class Landing:
    def __init__(self, problem: Problem, courier: Courier, bound: Bound) -> None:
        self.problem, self.courier, self.disguise, self.bound = problem, courier, courier.disguise, bound
        self.successes: deque[Tensor] = deque(maxlen=RECENT)
        self.budget, self.next_try, self.reach = problem.remaining(), 0.0, FARTHEST
        self.reserve = min(RESERVE, self.budget // 4)

    def observe(self, contents: Tensor, outputs: Tensor) -> None:
        self.successes.extend(compress(contents, self.problem.goal.met(labels_of(outputs)).tolist()))

    def try_if_due(self) -> Steps[None]:
        left, streak = self.problem.remaining(), self.courier.streak
        spent, is_last_safe_time = self.budget - left, left <= 3 * self.reserve and streak < SAFE
        if left <= self.reserve or (self.bound.epsilon and is_last_safe_time):
            yield from self.last_try()
        elif self.bound.epsilon and self._is_needed() and spent >= self.next_try and not SAFE < streak < RISKY:
            self.next_try = spent + max(SPACING * spent, FEWEST_BETWEEN)
            if (yield from self._holds_up(example := self._example(self.reach))):
                self.next_try += spent
                yield self.disguise.remember(example)

    def last_try(self) -> Steps[None]:
        """The nearest example that holds up, or else the likeliest."""
        if not (self.reserve and self._is_needed()):
            return
        self.reserve, reach = 0, self.reach if self.bound.epsilon else NEAREST
        while self.problem.remaining() > len(REHEARSALS) and reach < self.reach:
            if (yield from self._holds_up(self._example(reach))):
                break
            reach *= 1.1
        yield self.disguise.remember(self._example(reach))

    def _is_needed(self) -> bool:
        is_disguised = self.disguise.separation or self.disguise.level
        return bool(is_disguised and self.successes) and self.problem.confirmed() is None

    def _example(self, reach: float) -> Tensor:
        """Beyond the mean of the recent successes, in which the later and the nearer weigh more."""
        clean, successes = self.problem.clean, torch.stack(list(self.successes))
        weights = RECENCY ** torch.arange(len(successes), device=clean.device)
        weights /= self.bound.distances(successes, clean).square().clamp(min=TINY)
        mean = torch.tensordot(weights / weights.sum(), successes, 1)
        farther = self.bound.project(self.problem.domain.clip(clean.lerp(mean, reach))[None], clean)
        return self.bound.project(self.disguise.softened(farther), clean)

    def _holds_up(self, example: Tensor) -> Steps[bool]:
        for share in REHEARSALS:
            output = yield self.disguise.separated(self.problem.clean.lerp(example, share))
            if any(refused(output)):
                self.reach = max(0.8 * self.reach, NEAREST)
                self.courier.note_refusal()
            if not self.problem.goal.met(labels_of(output)):
                return False
        return True
