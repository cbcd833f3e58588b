"""Any attack, with its queries sent in disguise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch
from torch import Tensor

from cert_lightning.attacks.adaptive.courier import Courier
from cert_lightning.attacks.adaptive.landing import Landing
from cert_lightning.attacks.adaptive.lookout import Lookout
from cert_lightning.attacks.wrapper import Wrapper
from cert_lightning.certify.bound import Bound
from cert_lightning.query.attack import Attack, AttackEnded, Outcome, Problem, Steps

ROWS = 4  # sent together, so that a disguise which fails costs few refusals
PROBE_SHARE = 0.1  # of the separation: a change to a value that is smaller drowns in the fields


class Adaptive(Wrapper):
    """Disguises another attack's queries as little as gets them answered. It learns only which ones were refused.

    Args:
        attack: Any attack. Its norm and radius hold for the example.
    """

    def __init__(self, attack: Attack) -> None:
        super().__init__(attack)
        self.norm, self.epsilon = attack.norm, attack.epsilon
        self.certifies, self.goes_on_after_success = attack.certifies, attack.goes_on_after_success

    def run(self, problem: Problem) -> Steps[Outcome | None]:
        courier = Courier(problem)
        yield from courier.calibrate()
        return (yield from Disguised(problem, courier, Bound(self.norm, self.epsilon)).run(self.attack.run))


class Disguised:
    """One attack's run through a courier. With a `lookout`, its queries go as they are until that sees a detector."""

    def __init__(self, problem: Problem, courier: Courier, bound: Bound, lookout: Lookout | None = None) -> None:
        self.problem, self.courier, self.lookout = problem, courier, lookout
        self.landing = Landing(problem, courier, bound)
        self.is_evidence = False

    def run(self, attack: Callable[[Problem], Steps[Outcome | None]]) -> Steps[Outcome | None]:
        disguise = self.courier.disguise
        resolution = max(self.problem.resolution, PROBE_SHARE * disguise.separation * disguise.range)
        steps = attack(replace(self.problem, resolution=resolution, independently=self._independently))
        try:
            queries = next(steps)
            while True:
                try:
                    answers = yield from self._ask(queries)
                except AttackEnded as ended:
                    queries = steps.throw(ended)
                else:
                    queries = steps.send(answers)
        except StopIteration as end:
            outcome: Outcome | None = end.value
        with suppress(AttackEnded):
            yield from self.landing.last_try()
        return outcome

    def _ask(self, queries: Tensor) -> Steps[Tensor]:
        if self.is_evidence:  # a certificate is about its samples as they are, and a refused one counts against it
            return (yield self.courier.disguise.remember(queries))
        if self.lookout and not self.lookout.has_seen_a_detector:
            return (yield from self.lookout.ask(queries))
        answers = []
        for rows in self.problem.domain.clip(queries.cpu()).split(ROWS):
            contents, outputs = yield from self.courier.ask(rows)
            self.landing.observe(contents, outputs)
            yield from self.landing.try_if_due()
            answers.append(outputs)
        return torch.cat(answers)

    @contextmanager
    def _independently(self) -> Iterator[None]:
        self.is_evidence = True
        try:
            with self.problem.independently():
                yield
        finally:
            self.is_evidence = False
