"""Every answer turns the ray's direction, moves its length, and teaches which probes to draw."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.attacks.guided.families import Families
from cert_lightning.attacks.guided.initialization import from_examples, from_noise, from_scores
from cert_lightning.attacks.guided.posterior import Floats
from cert_lightning.attacks.guided.rays import Answers, Ray, Rays
from cert_lightning.core.arrays import Values
from cert_lightning.query.attack import Steps

FIRST_SENSITIVITY = 3  # of the best family: a probe's effect on the length, over the probe's size and a step's
FIRST_DOUBT = 0.25  # about the logarithm of the first ray's length
WIDEST = 0.7  # the most that one round's answers are taken to say about the logarithm of the length
SHARPENING = 1.02  # in each round, of a ray that starts toward an example
TRACE = 1e-12  # of a direction: lost in rounding beside anything else
REPEAT_SPACING = 3  # a round is sent twice whenever the queries have grown by this factor


def start_descent(
    rays: Rays, surrogate: Surrogate | None, scores: bool, reserve: int = 0, safety: int = 0
) -> Steps["Descent | None"]:
    """The descent is to leave `reserve` queries. Looking for a ray that works goes on until `safety` are left."""
    families = Families(rays, surrogate)
    if scores and rays.limit and (ray := (yield from from_scores(rays, families, rays.limit))):
        return Descent(rays, families, ray, scores, pinned=True)
    example = yield from from_examples(rays, safety)
    queries = min(rays.settings.start_queries, (rays.remaining() - reserve) // 3)
    patience = queries if example else rays.remaining() - safety
    ray = yield from from_noise(rays, families, queries, patience, example.length if example else rays.diameter)
    if example and not (ray and ray.length < example.length):
        ray = example
    return Descent(rays, families, ray, scores, pinned=False) if ray else None


class Descent:
    """The ray's length follows the boundary, unless it is `pinned` to the radius, where scores still show the way."""

    def __init__(self, rays: Rays, families: Families, ray: Ray, scores: bool, pinned: bool) -> None:
        settings = self.settings = rays.settings
        self.rays, self.families, self.posterior, self.pinned = rays, families, families.posterior, pinned
        self.ray = self.anchor = ray  # the anchor is the shortest that worked
        self.scores, self.batch = scores, settings.score_batch if scores else settings.batch
        targeted = rays.goal.target is not None or rays.problem.examples
        self.delay = settings.targeted_delay if targeted and not pinned else settings.delay
        self.boldness = 1.0  # of the probes, which grow until they stand out from a random model's noise
        self.next_check = self.next_repeat = 0.0
        self.reached = False  # whether the last round had a success
        self.order: list[int] = []  # in which the rest of a block of probes is used

        sensitivities, tried = self.posterior.sensitivities, families.starts & families.turns
        sensitivities -= sensitivities[tried].max()
        sensitivities[~families.starts] = families.prior[~families.starts]
        sensitivities += math.log(FIRST_SENSITIVITY) - sensitivities[families.turns].max()
        self.posterior.set_length(ray.length, FIRST_DOUBT)

    def round(self) -> Steps[None]:
        settings, rays, ray, arrays = self.settings, self.rays, self.ray, self.rays.arrays
        step = settings.step_size / math.sqrt(rays.spent + self.delay)
        size = min(self.boldness * settings.probe_size * step, settings.longest_probe)
        size = max(size, rays.shortest_probe / ray.length)
        drawn, probes = self._next_probes()
        deviations = [size * step * math.exp(sensitivity) for sensitivity in self.posterior.of(drawn)]
        deviation = math.hypot(*deviations) / math.sqrt(len(drawn))
        shift = 0 if self.scores else settings.dither * min(deviation, WIDEST)
        shifts = [-shift if row % 2 else shift for row in range(len(drawn))]
        lengths = arrays.numbers([[ray.length * math.exp(shift)] for shift in shifts])
        answers = yield from self._ask(rays.points(arrays.plus(ray.direction, probes, size), lengths, ray.sharpness))

        effects = self._effects(drawn, shifts, deviations, answers)
        self.reached = any(answers.fooled)
        if sum(answers.fooled) / len(drawn) >= rays.rate and ray.length < self.anchor.length:
            self.anchor = ray
        turned = arrays.plus(ray.direction, arrays.numbers(effects) @ probes, step)
        self._move(arrays.units(turned), (step * math.hypot(*effects)) ** 2, min(deviation, WIDEST))

    def due_center(self) -> Tensor | None:
        """Now and then, the end of the ray without a probe: at the radius once that is in reach, if there is one."""
        rays, settings = self.rays, self.settings
        in_reach = self.reached if self.pinned else self.ray.length < settings.near * (rays.limit or math.inf)
        if not in_reach or rays.spent < self.next_check:
            return None
        self.next_check = rays.spent * (1 + (settings.check_spacing if rays.limit else settings.free_spacing))
        return rays.center(self.ray, rays.limit or self.ray.length)

    def _next_probes(self) -> tuple[list[int], Values]:
        """Their families, and the unit vectors that are left of them across the ray."""
        if len(self.order) < self.batch:
            self.drawn, self.probes = self.families.probes(max(self.settings.block, self.batch), self.ray)
            self.order = self.families.random.permutation(len(self.drawn)).tolist()
        rows, self.order = self.order[: self.batch], self.order[self.batch :]
        arrays, direction = self.rays.arrays, self.ray.direction
        probes = arrays.picked(self.probes, rows)
        arrays.plus(probes, direction, -(probes @ direction)[:, None], out=probes)
        return [self.drawn[row] for row in rows], arrays.units(probes)

    def _ask(self, points: Tensor) -> Steps[Answers]:
        """A few rounds are sent twice. If the answers differ, the model is random, and probes must be longer."""
        rays, answers = self.rays, (yield from self.rays.ask(points))
        if rays.spent >= self.next_repeat and rays.remaining() > rays.spent:
            self.next_repeat = REPEAT_SPACING * rays.spent
            first, second = _signal(answers), _signal((yield from rays.ask(points)))
            if np.abs(second - first).mean() > np.abs(first - first.mean()).mean() / 4:
                self.boldness *= 2
        return answers

    def _effects(self, drawn: list[int], shifts: list[float], deviations: list[float], answers: Answers) -> list[float]:
        """How much each probe helped, on a scale where a typical one's effect has a deviation of about 1."""
        effects = [0.0] * len(drawn)
        if not self.pinned:
            effects = self.posterior.observe_sides(drawn, shifts, deviations, self.rays.rate, answers.fooled)
        if answers.margins is None or min(margins := answers.margins.tolist()) == max(margins):
            return [effect * weight for effect, weight in zip(effects, _at_unit_square(deviations), strict=True)]
        mean = sum(margins) / len(margins)
        effects = _at_unit_square([margin - mean for margin in margins])
        self.posterior.observe_effects(drawn, effects)
        return [effect * math.sqrt(2 / math.pi) for effect in effects]  # as much as a label's

    def _move(self, direction: Values, squared_turn: float, deviation: float) -> None:
        rays, settings, posterior = self.rays, self.settings, self.posterior
        posterior.forget(settings.forgetting * squared_turn, settings.length_drift * deviation)
        expected = posterior.mean.item(-1) - settings.progress * squared_turn
        length = self.ray.length if self.pinned else math.exp(expected)
        length = min(max(length, rays.shortest), rays.diameter)
        posterior.mean[-1] = math.log(length)
        if rays.bound.norm == "l2":  # what clipping removes is of no use, unless that is all
            kept = rays.ends(rays.arrays.copy(direction), length, self.ray.sharpness)
            kept -= rays.origin
            direction = rays.arrays.units(rays.arrays.plus(kept, direction, TRACE, out=kept))
        ray = Ray(direction, length, min(SHARPENING * self.ray.sharpness, settings.sharpness))
        if length > settings.divergence * max(self.anchor.length, rays.shortest_probe):
            # The anchor may have worked by luck, so the way back ends farther out each time.
            ray = self.anchor = replace(self.anchor, length=math.sqrt(self.anchor.length * length))
            self.delay += rays.spent
            posterior.set_length(ray.length, FIRST_DOUBT)
        self.ray = ray


def _signal(answers: Answers) -> Floats:
    return np.array(answers.fooled if answers.margins is None else answers.margins, float)


def _at_unit_square(values: list[float]) -> list[float]:
    """Scaled to a mean square of 1."""
    scale = math.sqrt(len(values)) / math.hypot(*values)
    return [scale * value for value in values]
