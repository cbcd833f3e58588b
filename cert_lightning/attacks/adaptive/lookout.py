"""Tells a detector's refusals from those of a model that abstains near its boundary, where no disguise helps."""

from torch import Tensor

from cert_lightning.attacks.adaptive.courier import refused
from cert_lightning.query.attack import Problem, Steps

PROOF = 3  # controls in a row that were refused
MOST_SKIPPED = 16  # batches with refusals, between two controls


class Lookout:
    """A control is a refused query mirrored in the clean input. It looks as odd, and the model is sure about it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.refused_controls = self.spacing = self.skipped = 0

    @property
    def has_seen_a_detector(self) -> bool:
        return self.refused_controls >= PROOF

    def ask(self, queries: Tensor) -> Steps[Tensor]:
        outputs = yield queries
        if any(refusals := refused(outputs)):
            yield from self._control(queries[refusals.index(True)])
        return outputs

    def _control(self, query: Tensor) -> Steps[None]:
        self.skipped += 1
        if self.refused_controls or self.skipped > self.spacing:
            is_refused = any(refused((yield 2 * self.problem.clean - query[None].cpu())))
            self.refused_controls = self.refused_controls + 1 if is_refused else 0
            self.skipped, self.spacing = 0, min(2 * self.spacing + 1, MOST_SKIPPED)
