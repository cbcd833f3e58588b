"""Unit vectors in the shape of an input."""

import math

import torch
from torch import Tensor

TINY = 1e-20
LEAST_PROBE = 0.5  # in steps of the grid, as a root mean square


def unit(vector: Tensor) -> Tensor:
    return vector / max(float(torch.linalg.vector_norm(vector)), TINY)


def units(rows: Tensor) -> Tensor:
    """Scale each row to unit length, in place."""
    flat = rows.view(len(rows), -1)
    flat /= torch.linalg.vector_norm(flat, dim=1, keepdim=True).clamp_(min=TINY)
    return rows


def shortest_probe(like: Tensor, resolution: float) -> float:
    """The l2 length below which rounding would swallow most of a probe."""
    return LEAST_PROBE * resolution * math.sqrt(like.numel())


def perceptible(probes: Tensor, resolution: float) -> Tensor:
    """The probes, lengthened if rounding would swallow them."""
    if not resolution:
        return probes
    return probes * max(1, shortest_probe(probes, resolution) / max(float(probes.norm()), TINY))


def across(rows: Tensor, direction: Tensor) -> Tensor:
    """The unit vectors that are left of `rows` without their part along a unit `direction`."""
    flat, axis = rows.flatten(1), direction.flatten()
    return units(flat.addr(flat @ axis, axis, alpha=-1)).view_as(rows)
