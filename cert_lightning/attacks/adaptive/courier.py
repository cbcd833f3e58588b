"""Gets queries answered, and learns from refusals alone how much disguise that takes."""

import math

import torch
from torch import Tensor

from cert_lightning.attacks.adaptive.disguise import Disguise
from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.query.attack import Problem, Steps
from cert_lightning.query.points import margins_of
from cert_lightning.targets.outputs import labels_of

WIDEST, USUAL, NARROWEST = 0.12, 0.04, 0.004  # separations, as shares of the range
SPARE_DECOYS = 2  # in case one is refused at first sight
NARROWING = 0.87  # from one trial of the separation to the next
REDRAWS = (0, 1, 3, 5)  # the further levels of softness at which a refused query is sent again
FORGETTING = 0.1  # of the usual answer, with each new one
VARIETY = 0.6  # about that of the steps between unrelated photos
SOFTEST = 6
RELAXING = 0.003  # of the softness, with each answer


def refused(outputs: Tensor) -> list[bool]:
    return [label == NO_ANSWER for label in labels_of(outputs).tolist()]


class Courier:
    def __init__(self, problem: Problem) -> None:
        self.disguise, self.goal = Disguise(problem), problem.goal
        self.usual: float | None = None  # the running mean of the answers' margins, or of their successes
        self.decoy: Tensor | None = None  # one that has been answered
        self.has_tried_fields, self.trial = False, 0  # while they are on trial, the streak before it
        self.sent_by_then = 0  # queries, at the last refusal that was not for noise

    @property
    def streak(self) -> int:
        return len(self.disguise.sent) - self.sent_by_then

    def note_refusal(self) -> None:
        self.sent_by_then = len(self.disguise.sent)

    def calibrate(self, proofs: int = 1) -> Steps[Tensor]:
        """Send decoys twice, until so many `proofs` show that only a repeat is refused. Returns the last answers."""
        for _ in range(proofs + SPARE_DECOYS):
            decoy = self.disguise.decoy(WIDEST)
            answers = yield self.disguise.remember(torch.cat([decoy, decoy]))
            first, repeat = refused(answers)
            self.decoy = self.decoy if first else decoy
            proofs -= repeat and not first
            if not proofs:
                yield from self._find_separation(decoy)
            if not (proofs and repeat):
                break
        return answers

    def _find_separation(self, decoy: Tensor) -> Steps[None]:
        """How near two queries may lie. Trials near the input, and not a decoy, would spoil it for the example."""
        disguise = self.disguise
        size = disguise.separation = WIDEST
        while (size := NARROWING * size) > NARROWEST:
            gap = disguise.gap(trial := disguise.under_field(decoy, size))
            if any(refused((yield disguise.remember(trial)))):
                return
            disguise.separation = max(gap, NARROWEST)

    def ask(self, queries: Tensor) -> Steps[tuple[Tensor, Tensor]]:
        """What was answered, without its fields, and the answers. Only a query that no redraw helps has none."""
        disguise, dials = self.disguise, self._dials()
        contents = disguise.softened(queries).clone()
        outputs = (yield (sent := disguise.separated(contents))).clone()
        disguise.learn(sent - contents, self._effects(outputs))
        for row, is_refused in enumerate(refused(outputs)):
            if is_refused:
                contents[row], outputs[row] = yield from self._redraw(queries[row : row + 1], dials)
        disguise.softness = max(min(disguise.softness, 1), disguise.softness - RELAXING * len(queries))
        return contents, outputs

    def _dials(self) -> tuple[int, float]:
        return self.disguise.level, self.disguise.separation

    def _effects(self, outputs: Tensor) -> Tensor:
        """How much nearer to the goal than usual each answer is, within 1 either way. A refusal says nothing."""
        effects = []
        gains = self.goal.met(outputs).float() if outputs.ndim == 1 else margins_of(self.goal, outputs)
        for gain, is_refused in zip(gains.tolist(), refused(outputs), strict=True):
            usual = gain if self.usual is None else self.usual
            effects.append(0.0 if is_refused else gain - usual)
            self.usual = self.usual if is_refused else usual + FORGETTING * (gain - usual)
        return torch.tensor(effects, dtype=torch.float32).clamp_(-1, 1)

    def _redraw(self, query: Tensor, dials_then: tuple[int, float] | None) -> Steps[tuple[Tensor, Tensor]]:
        """If only softening helps, it looked too noisy. Otherwise it was too like earlier queries."""
        disguise = self.disguise
        for further in REDRAWS:
            content = disguise.softened(query, further)
            output = yield disguise.separated(content)
            if is_answered := not any(refused(output)):
                break
        if not is_answered and (yield from self._wait_while_locked_out()):
            return (yield from self._redraw(query, None))
        if is_answered and further:
            disguise.softness = min(max(disguise.softness + 0.5, 1), SOFTEST)
        elif self._dials() == dials_then:
            self._widen()
            self.note_refusal()
        return content[0], output[0]

    def _wait_while_locked_out(self) -> Steps[bool]:
        """If even the decoy is refused, the sequence of queries is at fault: fill it with decoys of a looser kind."""
        disguise, was_locked_out = self.disguise, False
        while self.decoy is not None and any(refused((yield disguise.separated(self.decoy)))):
            disguise.separation, disguise.variety = max(disguise.separation, USUAL), VARIETY
            was_locked_out, self.trial = True, 0
        return was_locked_out

    def _widen(self) -> None:
        """With no fields yet, they are tried once, and dropped unless refusals become rarer: they slow the attack."""
        separation, trial, self.trial = self.disguise.separation, self.trial, 0
        if self.streak < 2 * trial:
            self.disguise.separation = 0
        elif separation:
            gently = separation * (1 + 0.15 * math.exp(-self.streak / 4))
            self.disguise.separation = min(max(gently, min(1.5 * separation, USUAL)), WIDEST)
        elif not self.has_tried_fields:
            self.disguise.separation, self.trial, self.has_tried_fields = USUAL, self.streak, True
