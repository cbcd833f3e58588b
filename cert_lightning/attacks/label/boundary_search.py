"""What the label attacks share: starting points, bisection and estimates of the boundary's normal."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from torch import Tensor

from cert_lightning.attacks.vectors import perceptible, unit
from cert_lightning.certify.sampler import chunks
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Array, Moves

UNIFORM_TRIES = 10
MOST_BISECTIONS = 24  # float32 resolves no more


def fools(point: Tensor) -> Moves[bool]:
    met: bool = yield point.numpy()
    return met


def any_start(problem: Problem) -> Moves[Tensor]:
    """The nearest example of the target class that works, or else a random input. It asks until it has one."""
    clean, domain, generator = problem.clean, problem.domain, problem.stream("start")
    for example in sorted(problem.examples, key=lambda example: float(example.dist(clean))):
        if (yield from fools(example)):
            return example
    # Uniform noise nearly always gets one and the same label, so coarser noise follows.
    for attempt in count():
        cells = clean.shape[-1] if attempt < UNIFORM_TRIES else 2 ** (attempt % 5)
        if (yield from fools(point := domain.coarse_noise(clean, cells, generator))):
            break
    return point


def near_start(problem: Problem) -> Moves[Tensor]:
    """For an untargeted goal, the input with ever louder Gaussian noise."""
    generator = problem.stream("noisy start")
    for loudness in range(1, 26 if problem.goal.target is None else 0):
        noise = torch.randn(problem.clean.shape, generator=generator)
        if (yield from fools(point := problem.domain.clip(problem.clean + 0.02 * loudness * noise))):
            return point
    return (yield from any_start(problem))


def bisect(
    path: Callable[[float], Tensor] | Callable[[float], Array], fails: float, works: float, tolerance: float
) -> Moves[float]:
    """Narrow the gap between two places on a path to `tolerance`, and return the end that meets the goal."""
    for _ in range(MOST_BISECTIONS):
        if abs(works - fails) <= tolerance:
            break
        middle = (works + fails) / 2
        fails, works = (fails, middle) if (yield _array(path(middle))) else (middle, works)
    return works


def to_boundary(problem: Problem, point: Tensor, tolerance: float, norm: str = "l2") -> Moves[Tensor]:
    """Shrink the ball around the input until `point`, projected into it, is within `tolerance` of the boundary."""
    clean, offset = problem.clean, point - problem.clean
    radius = float(offset.abs().max() if norm == "linf" else offset.norm())

    def projected(share: float) -> Tensor:
        if norm == "linf":
            return clean + offset.clamp(-share * radius, share * radius)
        return clean.add(offset, alpha=share)

    return projected((yield from bisect(projected, 0, 1, tolerance / radius if radius else 1)))


def estimate_normal(problem: Problem, point: Tensor, probes: int, draw: Callable[[int], Tensor]) -> Moves[Tensor]:
    """The unit direction in which probes around a boundary point tend to meet the goal."""
    point = problem.admit(point[None])[0]
    signed, total, votes = torch.zeros_like(point), torch.zeros_like(point), 0.0
    for rows in chunks(probes, point, most=128):
        points = problem.admit(perceptible(draw(rows), problem.resolution).add_(point))
        signs = problem.goal.met((yield points)).float() * 2 - 1
        offsets = points - point
        signed += torch.tensordot(signs, offsets, 1)
        total += offsets.sum(0)
        votes += float(signs.sum())
    return unit(signed if abs(votes) == probes else signed - total * (votes / probes))


def semicircle(problem: Problem, point: Tensor, sideways: Tensor) -> Callable[[float], Tensor]:
    """By angle from `point`, the circle whose diameter joins it to the input. All of it is nearer than `point`."""
    offset = point - problem.clean
    along = unit(offset)
    side = unit(sideways - (sideways * along).sum() * along) * offset.norm()

    def at(angle: float) -> Tensor:
        cos, sin = math.cos(angle), math.sin(angle)
        return problem.clean.add(offset, alpha=cos * cos).add_(side, alpha=cos * sin)

    return at


def _array(point: Tensor | Array) -> Array:
    return point if isinstance(point, np.ndarray) else point.numpy()
