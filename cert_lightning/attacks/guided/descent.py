"""Every answer turns the ray's direction, moves its length, and teaches which probes to draw."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.attacks.guided.families import Families
from cert_lightning.attacks.guided.initialization import from_examples, from_noise, from_scores
from cert_lightning.attacks.guided.posterior import Floats, Indices
from cert_lightning.attacks.guided.rays import Answers, Ray, Rays
from cert_lightning.attacks.vectors import across, unit
from cert_lightning.query.attack import Steps

FIRST_SENSITIVITY = 3  # of the best family: a probe's effect on the length, over the probe's size and a step's
FIRST_DOUBT = 0.25  # about the logarithm of the first ray's length
WIDEST = 0.7  # the most that one round's answers are taken to say about the logarithm of the length
SHARPENING = 1.02  # in each round, of a ray that starts toward an example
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
        self.drawn, self.probes = np.zeros(0, np.intp), ray.direction[None][:0]

        sensitivities, tried = self.posterior.sensitivities, families.starts & families.turns
        sensitivities -= sensitivities[tried].max()
        sensitivities[~families.starts] = families.prior[~families.starts]
        sensitivities += math.log(FIRST_SENSITIVITY) - sensitivities[families.turns].max()
        self.posterior.set_length(ray.length, FIRST_DOUBT)

    def round(self) -> Steps[None]:
        settings, ray = self.settings, self.ray
        step = settings.step_size / math.sqrt(self.rays.spent + self.delay)
        size = min(self.boldness * settings.probe_size * step, settings.longest_probe)
        size = max(size, self.rays.shortest_probe / ray.length)
        drawn, probes = self._next_probes()
        deviations = size * step * np.exp(self.posterior.sensitivities[drawn])
        deviation = math.sqrt(np.mean(deviations**2))
        sides = np.resize([1.0, -1.0], len(drawn))
        shifts = sides * (0 if self.scores else settings.dither * min(deviation, WIDEST))
        lengths = torch.from_numpy(ray.length * np.exp(shifts)).float().view(-1, *[1] * ray.direction.ndim)
        answers = yield from self._ask(self.rays.points(ray.direction.add(probes, alpha=size), lengths, ray.sharpness))

        turns = step * self._effects(drawn, shifts, deviations, answers)
        self.reached = bool(answers.fooled.any())
        if answers.fooled.mean() >= self.rays.rate and ray.length < self.anchor.length:
            self.anchor = ray
        direction = unit(ray.direction + torch.tensordot(torch.from_numpy(turns).float(), probes, 1))
        self._move(direction, float(turns @ turns), min(deviation, WIDEST))

    def due_center(self) -> Tensor | None:
        """Now and then, the end of the ray without a probe: at the radius once that is in reach, if there is one."""
        rays, settings = self.rays, self.settings
        in_reach = self.reached if self.pinned else self.ray.length < settings.near * (rays.limit or math.inf)
        if not in_reach or rays.spent < self.next_check:
            return None
        self.next_check = rays.spent * (1 + (settings.check_spacing if rays.limit else settings.free_spacing))
        return rays.center(self.ray, rays.limit or self.ray.length)

    def _next_probes(self) -> tuple[Indices, Tensor]:
        if len(self.drawn) < self.batch:
            self.drawn, self.probes = self.families.probes(max(self.settings.block, self.batch), self.ray)
        drawn, self.drawn = self.drawn[: self.batch], self.drawn[self.batch :]
        probes, self.probes = self.probes[: self.batch], self.probes[self.batch :]
        return drawn, across(probes, self.ray.direction)

    def _ask(self, points: Tensor) -> Steps[Answers]:
        """A few rounds are sent twice. If the answers differ, the model is random, and probes must be longer."""
        rays, answers = self.rays, (yield from self.rays.ask(points))
        if rays.spent >= self.next_repeat and rays.remaining() > rays.spent:
            self.next_repeat = REPEAT_SPACING * rays.spent
            first, second = _signal(answers), _signal((yield from rays.ask(points)))
            if np.abs(second - first).mean() > np.abs(first - first.mean()).mean() / 4:
                self.boldness *= 2
        return answers

    def _effects(self, drawn: Indices, shifts: Floats, deviations: Floats, answers: Answers) -> Floats:
        """How much each probe helped, on a scale where a typical one's effect has a deviation of about 1."""
        effects = np.zeros(len(drawn))
        if not self.pinned:
            effects = self.posterior.observe_sides(drawn, shifts, deviations, self.rays.rate, answers.fooled)
        if answers.margins is None or not np.ptp(answers.margins):
            return effects * deviations / math.sqrt(np.mean(deviations**2))
        effects = (answers.margins - answers.margins.mean()) / answers.margins.astype(float).std()
        self.posterior.observe_effects(drawn, effects)
        return effects * math.sqrt(2 / math.pi)  # as much as a label's

    def _move(self, direction: Tensor, squared_turn: float, deviation: float) -> None:
        rays, settings, posterior = self.rays, self.settings, self.posterior
        posterior.forget(settings.forgetting * squared_turn, settings.length_drift * deviation)
        length = self.ray.length if self.pinned else math.exp(posterior.mean[-1] - settings.progress * squared_turn)
        length = min(max(length, rays.shortest), rays.diameter)
        posterior.mean[-1] = math.log(length)
        ray = Ray(direction, length, min(SHARPENING * self.ray.sharpness, settings.sharpness))
        if rays.bound.norm == "l2" and (kept := rays.center(ray, length) - rays.clean).any():
            ray = replace(ray, direction=unit(kept))  # what clipping removes is of no use
        if length > settings.divergence * max(self.anchor.length, rays.shortest_probe):
            # The anchor may have worked by luck, so the way back ends farther out each time.
            ray = self.anchor = replace(self.anchor, length=math.sqrt(self.anchor.length * length))
            self.delay += rays.spent
            posterior.set_length(ray.length, FIRST_DOUBT)
        self.ray = ray


def _signal(answers: Answers) -> Floats:
    return (answers.fooled if answers.margins is None else answers.margins).astype(float)
