"""How far from the clean input the attacker may go. Importing it needs no torch, so that `report` starts quickly."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from cert_lightning.core.errors import require

if TYPE_CHECKING:
    from torch import Tensor

    from cert_lightning.core.arrays import Values
    from cert_lightning.domains.base import Domain

Norm = Literal["l2", "linf", "l0"]  # l0 counts pixels, whatever their channels
ROUNDING_SLACK = 1e-6  # lets a point that was projected onto the radius in float32 count as within it


@dataclass(frozen=True)
class Bound:
    """With no `epsilon` everything lies within it, and only distances tell attacks apart."""

    norm: Norm = "l2"
    epsilon: float | None = None

    def __post_init__(self) -> None:
        require(self.norm in get_args(Norm), f"the norm must be l2 or linf, not {self.norm!r}")
        require(self.epsilon is None or 0 < self.epsilon < math.inf, f"epsilon must be positive, not {self.epsilon}")

    @property
    def limit(self) -> float:
        """The greatest distance that counts as within."""
        return math.inf if self.epsilon is None else self.epsilon * (1 + ROUNDING_SLACK) + ROUNDING_SLACK

    def distances(self, inputs: Values, clean: Values) -> Values:
        """From one clean input, or from one for each. They are all tensors, or all NumPy arrays."""
        offsets = (inputs - clean).reshape(inputs.shape[0], -1)
        if self.norm == "l0":
            return offsets.reshape(len(offsets), -1, math.prod(inputs.shape[1:][-2:])).any(1).sum(1) * 1.0
        if self.norm == "linf":
            return offsets.abs_().amax(1) if hasattr(offsets, "amax") else abs(offsets).max(1)
        offsets *= offsets
        return offsets.sum(1) ** 0.5  # `norm` adds naively, and drifts on large inputs

    def project(self, inputs: Tensor, clean: Tensor) -> Tensor:
        """The nearest points within the bound."""
        if self.epsilon is None:
            return inputs
        if self.norm == "linf":
            return (inputs - clean).clamp_(-self.epsilon, self.epsilon).add_(clean)
        scales = (self.epsilon / self.distances(inputs, clean)).clamp_(max=1)
        return (inputs - clean).mul_(_by_row(scales, clean)).add_(clean)

    def quantize(self, inputs: Tensor, clean: Tensor, domain: Domain) -> Tensor:
        """Round onto the domain's grid, so that an input within the bound stays within it."""
        rounded = domain.quantize(inputs)
        if self.epsilon is None:
            return rounded
        strayed = self.distances(rounded, clean) > self.limit
        if strayed.is_cpu and not strayed.any():  # asking a GPU would wait for it
            return rounded
        strayed &= self.distances(inputs, clean) <= self.limit
        return self._round_inward(inputs, rounded, clean, domain).where(_by_row(strayed, clean), rounded)

    def _round_inward(self, inputs: Tensor, rounded: Tensor, clean: Tensor, domain: Domain) -> Tensor:
        """Take back just enough of the roundings that led away from the clean input."""
        offsets = rounded - clean
        inward = domain.quantize(rounded - domain.step * offsets.sign())
        if self.norm == "linf":
            taken_back = offsets.abs() > self.limit
        else:
            outward = offsets.abs() > (inputs - clean).abs()
            savings = (offsets.square() - (inward - clean).square()).clamp_(min=0).mul_(outward).flatten(1)
            excess = offsets.flatten(1).square().sum(1, keepdim=True) - (self.epsilon or 0) ** 2
            taken_back = ((savings > 0) & (savings.cumsum(1) - savings < excess)).view_as(offsets)
        rounded = inward.where(taken_back, rounded)
        # Around a clean input that is itself off the grid, a tiny radius may hold no other point.
        return domain.quantize(clean).where(_by_row(self.distances(rounded, clean) > self.limit, clean), rounded)


def _by_row(values: Tensor, clean: Tensor) -> Tensor:
    return values.view(-1, *[1] * clean.ndim)
