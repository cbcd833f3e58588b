"""One rule for judging every attack: from its answered queries to an example, and how often that fools the model."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.core.arrays import Arrays, Values
from cert_lightning.query.candidates import Candidate, Candidates
from cert_lightning.query.oracle import Answers, Oracle
from cert_lightning.query.record import Record
from cert_lightning.query.scheduler import Job
from cert_lightning.targets.outputs import labels_of, same_outputs

FIRST_DRAWS = 3
RANDOM_DRAWS = 40
RECHECKS = (1, 1, 2, 4, 8)  # in groups, so that a lucky draw costs few queries
CHOOSING_DRAWS = sum(RECHECKS)
MOST_ROWS = 4 * RANDOM_DRAWS + 12 * CHOOSING_DRAWS + 30  # for one input, with up to 12 candidates
RELIABLE = 0.75  # the frequency that an example needs where there is no bound, and nearness is the result


class Redraws:
    """Fresh answers to one input, outside the budget. It notices whether the model is random."""

    def __init__(self, oracle: Oracle, allowance: float = math.inf) -> None:
        """With a small `allowance` of rows, it draws fewer."""
        self.oracle, share = oracle, min(1, allowance / MOST_ROWS)
        self.measuring, self.choosing = max(FIRST_DRAWS, int(share * RANDOM_DRAWS)), max(1, int(share * CHOOSING_DRAWS))
        self.random = oracle.connection.random or any(defense.random for defense in oracle.defenses)
        self.is_declared = oracle.may_abstain or oracle.connection.target.abstains  # whether no answer is a refusal
        self.shows_scores = False

    def usual(self, example: Tensor) -> Job[Tensor]:
        """A few labels, or many once the model is known to be random."""
        outputs = yield from self.oracle.repeat(example, FIRST_DRAWS)
        self.shows_scores = outputs.ndim == 2
        self.random |= not same_outputs(outputs, outputs[:1])
        if self.random and self.measuring > FIRST_DRAWS:
            outputs = torch.cat([outputs, (yield from self.oracle.repeat(example, self.measuring - FIRST_DRAWS))])
        return self._answered(outputs)

    def labels(self, example: Tensor, if_random: int, otherwise: int = FIRST_DRAWS) -> Job[Tensor]:
        """A deterministic model gets the example alone, since its rounding may depend on the batch."""
        if not self.random:
            count = 1 if self.shows_scores else otherwise  # labels that repeat are weaker proof than scores that do
            labels = self._answered((yield from self.oracle.repeat(example, count, alone=True)))
            self.random = len(labels.unique()) > 1
            if not self.random:
                return labels
        return self._answered((yield from self.oracle.repeat(example, if_random)))

    def _answered(self, outputs: Tensor) -> Tensor:
        """The labels, without the draws that got none for no declared reason, unless that is all of them."""
        labels = labels_of(outputs)
        answered = labels[labels != NO_ANSWER]
        return labels if self.is_declared or not len(answered) else answered


class Referee:
    """Writes into the record what the attack's queries prove, whatever becomes of the attack."""

    def __init__(self, redraws: Redraws, goal: Goal, record: Record) -> None:
        self.redraws, self.goal, self.record = redraws, goal, record
        self.oracle, self.clean, self.bound = redraws.oracle, redraws.oracle.clean, redraws.oracle.bound
        self.any_wrong = replace(goal, target=None)  # it counts against the model, also if it is not the target
        self.candidates = {goal: Candidates(), self.any_wrong: Candidates()}
        self.meeting, self.fooling = self.candidates[goal], self.candidates[self.any_wrong]
        self.limit, self.arrays = self.bound.limit, Arrays.like(self.clean)
        self.origin = self.arrays.of(self.clean)
        self.confirmed: Candidate | None = None
        self.doubtful = False  # a success has failed to hold up

    def observe(self, answers: Answers) -> Candidate | None:
        """Take note of answered queries. Returns one that met the goal within the bound, if any did."""
        queries, _, _, labels, measured = answers
        wrong = {row: label for row, label in enumerate(labels) if self.any_wrong.is_met(label)}
        if not wrong:
            return None
        first = 0
        if measured is None:
            queries, first = self.arrays.of(queries), min(wrong)
            measured = self.bound.distances(queries[first : max(wrong) + 1], self.origin)
        distances = dict(enumerate(measured.tolist(), first))
        return self.note(queries, wrong, distances, self.oracle.ledger.queries - len(labels))

    def note(
        self, queries: Values, wrong: dict[int, int], distances: dict[int, float], earlier: int
    ) -> Candidate | None:
        """The same, for the rows that got these `wrong` labels. Row 0 would have followed `earlier` queries."""
        within = {row: distances[row] for row in wrong if distances[row] <= self.limit}
        self._count_wrong(len(within))
        met = {row: distances[row] for row, label in wrong.items() if self.goal.is_met(label)}
        if met:
            self._extend_trace(met, earlier)
        if not within:
            return None
        success = self.fooling.add(queries, within, earlier)
        if self.meeting is self.fooling:
            hits = within
        elif hits := {row: distance for row, distance in within.items() if row in met}:
            success = self.meeting.add(queries, hits, earlier)
        self.record.queries_to_fool = self.record.queries_to_fool or earlier + min(hits or within) + 1
        return success if hits else None

    def confirm(self, success: Candidate) -> Job[None]:
        """Note it as `confirmed` if it holds up. Once one draw is known not to decide, asking is billed."""
        if self.confirmed:
            return
        if (self.redraws.random or self.doubtful) and not (yield from self._recheck(success)):
            return
        if not self.redraws.random:
            success, frequency = yield from self._choose(self.goal)
            if frequency < 1:
                self.doubtful = True
                return
        self.confirmed = success

    def judge(self) -> Job[bool]:
        """Put the best example into the record. Returns whether it meets the goal on at least half of fresh draws."""
        draws = self.redraws.measuring
        for goal, candidates in self.candidates.items():
            if not candidates.ladder:
                continue
            candidate = self.confirmed or (yield from self._choose(goal))[0]
            labels = yield from self.redraws.labels(candidate.example, draws)
            if not self.redraws.random and not goal.met(labels).any():  # a fluke of the batch, or a rare draw?
                labels = yield from self.redraws.labels(candidate.example, draws, draws)
            is_measured = self.redraws.is_declared or (labels != NO_ANSWER).any()
            if (self.redraws.random and is_measured) or goal.met(labels).all():
                yield from self._keep(candidate, labels)
                return _frequency(self.goal, labels) >= 0.5
        return False

    def _extend_trace(self, distances: dict[int, float], earlier_queries: int) -> None:
        trace, row = self.record.trace, min(distances, key=distances.__getitem__)
        if not trace or distances[row] < trace[-1][1]:
            trace.append((earlier_queries + row + 1, distances[row]))

    def _count_wrong(self, count: int) -> None:
        self.record.wrong_answers = (self.record.wrong_answers or 0) + count

    def _recheck(self, success: Candidate) -> Job[bool]:
        """The attacker sends it again, as queries like any other, until a draw misses."""
        for count in RECHECKS:
            if count > self.oracle.ledger.remaining():
                return False
            answers = yield from self.oracle.query(success.example.expand(count, *self.clean.shape))
            self._count_wrong(int(self.any_wrong.met(answers.labels).sum()))
            met = self.goal.met(answers.labels)
            success.repeats += int(met.sum())
            if not met.all():
                self.redraws.random |= bool(met.any())
                return False
        return True

    def _choose(self, goal: Goal) -> Job[tuple[Candidate, float]]:
        """The candidate that meets the goal most often, and of those the nearest."""
        frequencies, enough = {}, RELIABLE if self.bound.epsilon is None else 1
        for candidate in self.candidates[goal].nearest_first():
            labels = yield from self.redraws.labels(candidate.example, self.redraws.choosing)
            frequencies[candidate] = _frequency(goal, labels)
            if frequencies[candidate] >= enough:
                break
        return max(frequencies.items(), key=lambda pair: pair[1])

    def _keep(self, candidate: Candidate, labels: Tensor) -> Job[None]:
        record, example, domain = self.record, candidate.example.cpu(), self.oracle.domain
        record.adversarial, record.adversarial_label = example, int(labels.mode().values)
        record.distance, record.l2_distance = candidate.distance, float(example.dist(self.clean))
        record.example_frequency = record.saved_frequency = _frequency(self.any_wrong, labels)
        record.queries_to_fool = candidate.number if self.redraws.random else record.queries_to_fool
        record.snr = domain.snr(self.clean, example)
        if not (saved := domain.quantize(example)).equal(example):
            record.saved_frequency = _frequency(
                self.any_wrong, (yield from self.redraws.labels(saved, self.redraws.measuring))
            )


def _frequency(goal: Goal, labels: Tensor) -> float:
    return int(goal.met(labels).sum()) / len(labels)
