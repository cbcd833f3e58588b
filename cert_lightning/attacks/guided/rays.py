"""Rays from the clean input, in either norm, and queries along them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.guided.settings import Settings
from cert_lightning.attacks.vectors import shortest_probe
from cert_lightning.certify.bound import Bound
from cert_lightning.core.arrays import Arrays, Values
from cert_lightning.core.devices import sent
from cert_lightning.core.streams import stream_on
from cert_lightning.query.attack import Problem, Steps
from cert_lightning.query.points import WORST, margins_of
from cert_lightning.targets.outputs import labels_of


@dataclass(frozen=True, eq=False)
class Ray:
    direction: Values  # flat, and of unit length
    length: float  # in l2. In l-infinity, that of the way to a corner of the ball.
    sharpness: float  # in l-infinity, how nearly it keeps to the signs of its direction


class Answers(NamedTuple):
    labels: list[int]
    fooled: list[bool]
    margins: NDArray[np.float32] | None  # if scores tell these queries apart


class Rays:
    """The search's only way to query. Given a `certifier`, every query carries fresh noise of the certified kind."""

    def __init__(self, problem: Problem, bound: Bound, settings: Settings, certifier: Certifier | None = None) -> None:
        self.problem, self.bound, self.settings, self.certifier = problem, bound, settings, certifier
        self.clean, self.goal, self.domain = sent(problem.clean, problem.device), problem.goal, problem.domain
        self.remaining = problem.remaining
        self.seeds = problem.stream("search")  # for what is decided on the host
        self.generator = stream_on(problem.device, self.seeds)
        self.sampler = certifier.sampler.roughly() if certifier else None
        self.arrays = Arrays.like(self.clean)
        self.origin, self.spent = self.arrays.of(self.clean).reshape(-1), 0

        self.root = math.sqrt(self.clean.numel())
        self.unit = self.root if bound.norm == "linf" else 1.0  # the length of a ray to a distance of 1
        self.diameter = (self.domain.high - self.domain.low) * self.root
        self.limit = None if bound.epsilon is None else min(bound.epsilon * self.unit, self.diameter)
        self.first_length = settings.first_length * self.diameter
        self.noise_width = certifier.noise.width if certifier else 0.0
        self.shortest = max(self.noise_width, 1e-6 * self.diameter)
        above_rounding = shortest_probe(self.clean, problem.resolution) / 2  # a centre off the grid dithers them
        self.shortest_probe = max(settings.noise_probe * self.noise_width * self.root, above_rounding)
        self.rate = min(max(settings.rate, certifier.p if certifier else 0), settings.highest_rate)

    def examples(self) -> Iterator[Tensor]:
        """The nearest first."""
        ranked = sorted(self.problem.examples, key=lambda example: float(example.dist(self.problem.clean)))
        return (sent(example, self.problem.device) for example in ranked)

    def ends(self, directions: Values, lengths: Values | float, sharpness: float) -> Values:
        """Of rays, in place. In l-infinity each takes a soft sign of its direction, which gains most along it."""
        arrays = self.arrays
        if self.bound.norm == "linf":
            directions *= sharpness / arrays.norms(directions)
            arrays.clip(directions, -1 / self.root, 1 / self.root)
        ends = arrays.plus(self.origin, directions, lengths, out=directions)
        return arrays.clip(ends, self.domain.low, self.domain.high)

    def points(self, directions: Values, lengths: Values | float, sharpness: float) -> Tensor:
        """The same, as a batch of inputs. The directions are used up."""
        return self.arrays.tensor(self.ends(directions, lengths, sharpness).reshape(-1, *self.clean.shape))

    def center(self, ray: Ray, length: float) -> Tensor:
        return self.points(self.arrays.copy(ray.direction), length, ray.sharpness)[0]

    def ask(self, points: Tensor) -> Steps[Answers]:
        if self.certifier and self.sampler:
            self.certifier.rpqs += 1
            points = self.sampler.around(points, self.generator)
        outputs = yield points
        labels = labels_of(outputs).tolist()
        self.spent += len(labels)
        margins = self._margins(outputs) if outputs.ndim > 1 else None
        return Answers(labels, [self.goal.is_met(label) for label in labels], margins)

    def successes(self, center: Tensor, count: int = 1) -> Steps[int]:
        answers = yield from self.ask(center.expand(count, *center.shape))
        return sum(answers.fooled)

    def _margins(self, scores: Tensor) -> NDArray[np.float32] | None:
        """A refused query has none, and nor has one whose top k leaves out the target class."""
        margins = margins_of(self.goal, scores)
        known = np.abs(margins) < -WORST / 2
        if self.goal.target is not None:
            known &= (torch.eq(scores, scores[:, self.goal.target, None]).sum(1) == 1).numpy()
        if known.sum() <= len(known) / 2:
            return None
        return np.where(known, margins, margins[known].mean())
