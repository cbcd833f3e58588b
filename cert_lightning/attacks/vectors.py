"""Unit vectors in the shape of an input."""

import torch
from torch import Tensor

TINY = 1e-20


def unit(vector: Tensor) -> Tensor:
    return vector / max(float(torch.linalg.vector_norm(vector)), TINY)


def units(rows: Tensor) -> Tensor:
    """Scale each row to unit length, in place."""
    flat = rows.view(len(rows), -1)
    flat /= torch.linalg.vector_norm(flat, dim=1, keepdim=True).clamp_(min=TINY)
    return rows


def across(rows: Tensor, direction: Tensor) -> Tensor:
    """The unit vectors that are left of `rows` without their part along a unit `direction`."""
    flat, axis = rows.flatten(1), direction.flatten()
    return units(flat.addr(flat @ axis, axis, alpha=-1)).view_as(rows)
