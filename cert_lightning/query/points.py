"""Attacks that make one query a step. Their queries are checked, clipped and measured a batch at a time.

Such an attack yields a point, as a NumPy array. It is told the margin if it gets scores, and else whether it met the
goal. A torch call costs more than all the rest of such a step, so none is made for a single point.
"""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.certify.goal import NO_ANSWER, Goal
from cert_lightning.domains.base import Domain
from cert_lightning.query.connection import Connection
from cert_lightning.targets.outputs import labels_of

WORST = -1e9  # the margin of a query with no answer

Array = NDArray[np.float32]
Result = TypeVar("Result")
Moves = Generator[Array | Tensor, Any, Result]  # yields points, and perhaps batches too


def stepwise(run: Callable[[Any, Any], Moves[Result]]) -> Callable[[Any, Any], "Batches"]:
    """Marks an attack's `run` that yields points, so that another attack can wrap it like any other."""
    return wraps(run)(lambda attack, problem: Batches(run(attack, problem), problem.goal))


class Batches(Generator[Tensor, Tensor, Any]):
    """The moves, with each point as a batch of one. The engine itself goes straight to `moves`."""

    def __init__(self, moves: Moves[Any], goal: Goal) -> None:
        self.moves, self.goal, self.is_point = moves, goal, False

    def send(self, answers: Tensor) -> Tensor:
        return self._batch(self.moves.send(told(self.goal, answers) if self.is_point else answers))

    def throw(self, *error: Any) -> Tensor:
        return self._batch(self.moves.throw(*error))

    def _batch(self, move: Array | Tensor) -> Tensor:
        self.is_point = isinstance(move, np.ndarray)
        return torch.from_numpy(move[None]) if isinstance(move, np.ndarray) else move


def told(goal: Goal, answer: Tensor) -> float | bool:
    """What the attack is told of a point, from the label or scores of its batch of one."""
    return goal.is_met(int(answer)) if answer.ndim == 1 else float(margins_of(goal, answer)[0])


def margins_of(goal: Goal, scores: Tensor) -> Array:
    """Positive where the goal is met. An attack's scores are always on the scale of logits."""
    return _margins(scores.numpy(), *_aim(goal))


@dataclass(eq=False, slots=True)
class Point:
    """One input's standing request, for when nothing but clipping lies between a query and the model."""

    clean: Array
    goal: Goal
    domain: Domain
    bound: Bound
    wants_margin: bool
    shape: tuple[int, ...] = field(init=False)
    aim: tuple[int, int] = field(init=False)
    values: Array = field(init=False)
    job: Any = field(init=False)
    # Its bundle fills in the rest.
    seen: int = field(init=False)  # rows that reached the model
    label: int | None = field(init=False)  # None if the bundle failed, and the point must be sent by itself
    margin: float = field(init=False)
    distance: float = field(init=False)  # these three only after a wrong label
    received: Array = field(init=False)
    row: int = field(init=False)

    def __post_init__(self) -> None:
        self.shape, self.aim = self.clean.shape, _aim(self.goal)


class Bundle:
    """Points of one run and one shape, as rows for the model."""

    def __init__(self, points: Sequence[Point]) -> None:
        self.points, self.first = points, points[0]
        queries = torch.from_numpy(np.array([point.values for point in points], np.float32))
        self.is_finite = math.isfinite(queries.sum())
        self.inputs = self.first.domain.clip(queries if self.is_finite else queries.nan_to_num_())

    def deliver(self, outputs: Tensor | None, seen: int, connection: Connection) -> None:
        """Points that get no answer here are sent again one by one, which shows whose fault it was."""
        each, rest = divmod(seen, len(self.points))
        for point in self.points:
            point.seen, point.label = each, None
        self.first.seen += rest
        if outputs is not None and self.is_finite:
            with suppress(IndexError, ValueError):  # the outputs have changed their shape
                self._answer(connection.target.decide(outputs, {}), connection)

    def _answer(self, outputs: Tensor, connection: Connection) -> None:
        points, labels, inputs = self.points, labels_of(outputs).tolist(), self.inputs.numpy()
        if self.first.wants_margin:
            margins = _margins(connection.logits(outputs).numpy(), *zip(*[point.aim for point in points], strict=True))
            for point, margin in zip(points, margins.tolist(), strict=True):
                point.margin = margin
        wrong = []
        for row, (point, label) in enumerate(zip(points, labels, strict=True)):
            point.label = label
            if label != point.goal.label and label != NO_ANSWER:
                point.received, point.row = inputs, row
                wrong.append(point)
        if wrong:
            received = inputs[[point.row for point in wrong]]
            distances = self.first.bound.distances(received, np.array([point.clean for point in wrong]))
            for point, distance in zip(wrong, distances.tolist(), strict=True):
                point.distance = distance


def _aim(goal: Goal) -> tuple[int, int]:
    """The class whose lead the margin measures, and the sign of a lead that meets the goal."""
    return (goal.label, -1) if goal.target is None else (goal.target, 1)


def _margins(scores: Array, classes: int | Sequence[int], signs: int | Sequence[int]) -> Array:
    own, others = (np.arange(len(scores)), np.array(classes)), np.fmax(scores, WORST)
    others[own] = WORST
    margins: Array = np.minimum(np.fmax((scores[own] - others.max(1)) * np.array(signs, np.float32), WORST), -WORST)
    return margins
