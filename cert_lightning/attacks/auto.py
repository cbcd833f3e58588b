"""The attack to run when you know only the norm, the radius and the budget."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch

from cert_lightning.attacks.adaptive.attack import Disguised
from cert_lightning.attacks.adaptive.courier import Courier, refused
from cert_lightning.attacks.adaptive.lookout import PROOF, Lookout
from cert_lightning.attacks.certifiable.attack import Certifiable
from cert_lightning.attacks.guided.attack import Guided
from cert_lightning.attacks.honesty import scores_mislead
from cert_lightning.attacks.label.adba import ADBA
from cert_lightning.attacks.label.ttba import TtBA
from cert_lightning.attacks.score.nes import NES
from cert_lightning.attacks.score.square import Square
from cert_lightning.attacks.turn import Turn
from cert_lightning.certify.bound import Bound
from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.image import Images
from cert_lightning.query.attack import Attack, Outcome, Problem, Steps
from cert_lightning.targets.outputs import same_outputs

WINDOWS = 10  # in a budget. Progress is judged after each.
SHORTEST_WINDOW = 40
HOPELESS = 0.3  # the prospects below which another attack gets a turn
CERTIFYING = 200  # queries for the certificate, besides as many as the example took


@dataclass
class Auto(Attack):
    """Attacks with the target's best feedback, moves on from an attack that stalls, and adapts to refusals.

    Args:
        norm: The norm of the radius.
        epsilon: The radius.
        labels_only: Use no scores, even if the target gives them.
        certify: The success probability to prove once there is an example. With None it stops there.
    """

    goes_on_after_success = draws_on_device = True

    norm: Literal["l2", "linf"] = "linf"
    epsilon: float = 8 / 255
    labels_only: bool = False
    certify: float | None = 0.5

    def __post_init__(self) -> None:
        require(self.norm in ("l2", "linf") and self.epsilon, "Auto needs an epsilon, and the norm l2 or linf")
        self.bound, self.feedback = Bound(self.norm, self.epsilon), "labels" if self.labels_only else "best"
        self.risk(1)

    def risk(self, run_size: int) -> float | None:
        return None if self.certify is None else self._certifiable("labels").risk(run_size)

    def run(self, problem: Problem) -> Steps[Outcome | None]:
        budget, courier = problem.remaining(), Courier(problem)
        repeated = yield from courier.calibrate(PROOF)  # a model that abstains at random can refuse one repeat
        is_noisy = problem.feedback == "scores" and not any(refused(repeated)) and not same_outputs(*repeated.split(1))
        lookout = None if courier.disguise.separation else Lookout(problem)
        yield from Disguised(problem, courier, self.bound, lookout).run(partial(self._search, is_noisy=is_noisy))
        example = problem.confirmed()
        if example is None or self.certify is None or not lookout or lookout.has_seen_a_detector:
            return None  # a certificate's samples cannot be disguised
        reserve = max(0, 2 * problem.remaining() - budget - CERTIFYING)
        rest = replace(problem, examples=[example], remaining=lambda: max(0, problem.remaining() - reserve))
        with suppress(UsageError):  # the radius may hold no point of the grid
            return (yield from self._certifiable(problem.feedback).run(rest))
        return None

    def _search(self, problem: Problem, is_noisy: bool) -> Steps[None]:
        window = max(SHORTEST_WINDOW, problem.remaining() // WINDOWS)
        if isinstance(problem.domain, Images):  # a search for patterns is slow to find that mere brightness is enough
            shifted = torch.stack([problem.clean + 1, problem.clean - 1])
            yield problem.domain.clip(self.bound.project(shifted, problem.clean))
        turns = [Turn(Guided(self.epsilon, self.norm), problem, self.bound)]
        uses_scores = problem.feedback == "scores" and (is_noisy or not (yield from _scores_mislead(turns[0])))
        rivals = [Turn(attack, problem, self.bound) for attack in self._rivals(problem, uses_scores)]
        scores_first = uses_scores and not is_noisy  # noise drowns small changes in them
        turns = rivals + turns if scores_first else turns + rivals
        while problem.confirmed() is None and (turns := [turn for turn in turns if not turn.is_over]):
            # The first that is not hopeless goes on. If all are, the one with the best prospects.
            prospects = {turn: turn.prospects(problem.remaining() / window) for turn in turns}
            hopeful = [turn for turn in turns if prospects[turn] >= HOPELESS]
            chosen = hopeful[0] if hopeful else max(turns, key=lambda turn: (prospects[turn], -len(turn.gaps)))
            yield from chosen.run(window)

    def _rivals(self, problem: Problem, uses_scores: bool) -> list[Attack]:
        """Of `Guided` from labels, the strongest first."""
        epsilon, norm = self.epsilon, self.norm
        if uses_scores:
            climber = Square if isinstance(problem.domain, Images) else NES
            return [Guided(epsilon, norm, "scores"), climber(epsilon, norm)]
        rival = ADBA(epsilon, norm) if norm == "linf" else TtBA(epsilon, norm)
        return [rival] if rival.has_targeted_form or problem.goal.target is None else []

    def _certifiable(self, feedback: Literal["labels", "scores"]) -> Certifiable:
        return Certifiable(self.certify or 0, norm=self.norm, epsilon=self.epsilon, feedback=feedback)


def _scores_mislead(turn: Turn) -> Steps[bool]:
    """A label attack goes as far as its first success, on the way to which the scores are checked."""
    spent = 0
    while spent < SHORTEST_WINDOW and (gaps := (yield from turn.step())) and turn.problem.confirmed() is None:
        if math.isfinite(min(gaps)):
            return (yield from scores_mislead(turn.problem, turn.queries[gaps.index(min(gaps))].cpu()))
        spent += len(gaps)
    return False
