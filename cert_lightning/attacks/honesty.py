"""Whether a model's scores can be followed, or a defense has bent them."""

import numpy as np
import torch
from torch import Tensor

from cert_lightning.query.attack import Problem, Steps
from cert_lightning.query.points import margins_of

BISECTIONS = 2
STATIONS = (0.4, 0.55, 0.7, 0.82, 0.93)  # shares of the way to the boundary
SETBACK = 0.05  # as a share of the largest margin on the way


def scores_mislead(problem: Problem, success: Tensor) -> Steps[bool]:
    """On the last part of the way to a query that met the goal, true margins do not turn back."""
    clean, fails, works = problem.clean, 0.0, 1.0
    for _ in range(BISECTIONS):
        middle = (fails + works) / 2
        (margin,) = margins_of(problem.goal, (yield clean.lerp(success, middle)[None]))
        fails, works = (fails, middle) if margin > 0 else (middle, works)
    margins = margins_of(problem.goal, (yield torch.stack([clean.lerp(success, works * share) for share in STATIONS])))
    before = margins[np.maximum.accumulate(margins) <= 0]
    return len(before) > 1 and bool(np.diff(before).min() < SETBACK * before.min())
