"""Unit vectors in the shape of an input."""

import math

import torch
from torch import Tensor

TINY = 1e-20
LEAST_PROBE = 0.5  # in steps of the grid, as a root mean square


def unit(vector: Tensor) -> Tensor:
    return vector / torch.linalg.vector_norm(vector).clamp_(TINY)


def units(rows: Tensor) -> Tensor:
    """Scale each row to unit length, in place."""
    return rows.div_(torch.linalg.vector_norm(rows, 2, tuple(range(1, rows.ndim)), True).clamp_(TINY))


def shortest_probe(like: Tensor, resolution: float) -> float:
    """The l2 length below which rounding would swallow most of a probe."""
    return LEAST_PROBE * resolution * math.sqrt(like.numel())


def perceptible(probes: Tensor, resolution: float) -> Tensor:
    """The probes, lengthened if rounding would swallow them."""
    if not resolution:
        return probes
    return probes * max(1, shortest_probe(probes, resolution) / max(float(probes.norm()), TINY))
