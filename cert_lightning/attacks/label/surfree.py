"""SurFree (Maho, Furon and Le Merrer, 2021)."""

import math
from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from cert_lightning.attacks.baseline import Baseline
from cert_lightning.attacks.dct import from_spectrum, to_spectrum
from cert_lightning.attacks.label.boundary_search import bisect, fools, near_start, semicircle, to_boundary
from cert_lightning.attacks.vectors import unit
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Moves, stepwise

ANGLES = (1, -1, 2 / 3, -2 / 3, 1 / 3, -1 / 3)  # as shares of the widest
REMEMBERED = 10  # recent directions that a new one is made orthogonal to


@dataclass
class SurFree(Baseline):
    """Tries semicircles in random directions that are shaped by the image's spectrum. It estimates no gradient.

    Args:
        widest: The first widest angle, in degrees.
        shrink: What that angle is multiplied by after a direction fails, and divided by after one works.
        bisections: That refine an angle.
    """

    norms = ("l2",)
    needs_images = True

    widest: float = 30.0
    shrink: float = 0.98
    bisections: int = 6

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, clean, widest = problem.stream("attack"), problem.clean, math.radians(self.widest)
        # The floor keeps a flat image, whose spectrum is empty, open to attack.
        envelope = to_spectrum(clean, math.ceil(0.7 * max(clean.shape[1:]))).abs().tanh().clamp(min=0.01)
        point = yield from to_boundary(problem, (yield from near_start(problem)), 1e-3)
        recent: deque[Tensor] = deque(maxlen=min(REMEMBERED, envelope.numel() // 2))
        while True:
            spectrum = envelope * torch.randint(-1, 2, envelope.shape, generator=generator)
            if recent:
                earlier = torch.stack(list(recent))
                spectrum -= torch.tensordot(torch.tensordot(earlier, spectrum, 3), earlier, 1)
            recent.append(unit(spectrum))
            path = semicircle(problem, point, from_spectrum(spectrum, clean))
            for share in ANGLES:
                if (yield from fools(path(angle := share * widest))):
                    step = math.copysign(widest / 3, angle)
                    angle = yield from bisect(path, angle + step, angle, abs(step) / 2**self.bisections * 1.01)
                    point, widest = problem.domain.clip(path(angle)), min(widest / self.shrink, math.pi / 3)
                    break
            else:
                widest *= self.shrink
