"""The first ray: toward an example, at random, or up the scores."""

import math

import numpy as np
from torch import Tensor

from cert_lightning.attacks.guided.families import Families
from cert_lightning.attacks.guided.rays import Ray, Rays
from cert_lightning.attacks.vectors import TINY, unit
from cert_lightning.certify.bound import Bound
from cert_lightning.core.arrays import Values
from cert_lightning.query.attack import Steps

CLOSER = 0.6  # the first bisection toward an example tries this share of the way


def from_examples(rays: Rays, reserve: int) -> Steps[Ray | None]:
    """The shortest way toward one of the nearest examples."""
    settings, best = rays.settings, None
    for example in rays.examples():
        if rays.remaining() <= reserve or (best and rays.spent >= settings.examples * (1 + settings.bisections)):
            break
        whole = float(rays.bound.distances(example[None], rays.clean)) * rays.unit
        fails, works = 0.0, max(min(whole, best.length if best else math.inf), rays.shortest)
        if not (yield from rays.successes(_toward(rays, example, works))):
            continue
        for _ in range(min(settings.bisections, rays.remaining() - reserve)):
            middle = (fails + works) / 2 if fails else CLOSER * works
            met = yield from rays.successes(_toward(rays, example, middle))
            fails, works = (fails, middle) if met else (middle, works)
        way = example - rays.clean
        best = Ray(rays.arrays.of(unit(way).flatten()), works, float(way.norm()) / works)
    return best


def _toward(rays: Rays, example: Tensor, length: float) -> Tensor:
    return Bound(rays.bound.norm, length / rays.unit).project(example[None], rays.clean)[0]


def from_noise(rays: Rays, families: Families, queries: int, patience: int, longest: float) -> Steps[Ray | None]:
    """Random rays, for `queries`, or for `patience` while none succeeds. Their answers show the sensitive families."""
    settings, posterior, first = rays.settings, families.posterior, rays.spent
    shortest = max(rays.limit or 0, rays.shortest_probe, rays.shortest)
    wins: list[tuple[float, int, Values]] = []  # the length, label and direction of each
    while rays.spent - first + settings.batch <= (queries if wins else patience):
        drawn = families.for_rays(settings.batch)
        needed = rays.first_length * math.exp(-sum(posterior.of(drawn)) / len(drawn))
        length = min(max(needed, shortest), longest)
        directions = families.rays(drawn, length)
        labels, fooled, _ = yield from rays.ask(rays.points(rays.arrays.copy(directions), length, settings.sharpness))
        posterior.observe_reach(drawn, math.log(length / rays.first_length), settings.start_rate, fooled)
        wins += [(length, labels[row], directions[row]) for row, met in enumerate(fooled) if met]
        if length == rays.limit and all(fooled):
            break
        if not wins and needed > 2 * rays.diameter:  # a class may lie only at a middling distance
            posterior.sensitivities[:] = families.prior
        elif not wins and needed < 2 * longest:
            posterior.sensitivities -= settings.start_growth
    return _blend(wins, rays) if wins else None


def _blend(wins: list[tuple[float, int, Values]], rays: Rays) -> Ray:
    """The shortest ray, bent toward the other short ones that gave the same label."""
    (shortest, label, direction), *others = sorted(wins, key=lambda win: win[0])
    for length, other_label, other in others:
        if other_label == label:
            direction = rays.arrays.plus(direction, other, rays.settings.blend * (shortest / length) ** 2)
    return Ray(direction / rays.arrays.norms(direction), shortest, rays.settings.sharpness)


def from_scores(rays: Rays, families: Families, length: float) -> Steps[Ray | None]:
    """Random rays, added up by how much each raises the margin. None if there are no scores that vary."""
    settings, total = rays.settings, 0 * rays.origin
    origin = (yield from rays.ask(rays.clean[None])).margins
    if origin is None:
        return None
    for _ in range(math.ceil(settings.block / settings.score_batch)):
        drawn = families.for_rays(settings.score_batch)
        directions = families.rays(drawn, length)
        margins = (yield from rays.ask(rays.points(rays.arrays.copy(directions), length, settings.sharpness))).margins
        if margins is not None:
            gains = margins - origin
            families.posterior.observe_effects(drawn, (gains / max(math.sqrt(np.mean(gains**2)), TINY)).tolist())
            total += rays.arrays.numbers(gains.tolist()) @ directions
    return Ray(rays.arrays.units(total), length, settings.sharpness) if total.any() else None
