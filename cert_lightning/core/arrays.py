"""One spelling for arithmetic on inputs of any size.

On a small input a torch call costs several times its arithmetic, so that is done in NumPy. A large one stays in torch,
which has threads and GPUs. The two agree on operators, indexing, `reshape`, and the functions used from `library`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from cert_lightning.core.devices import LARGE, sent

TINY = 1e-20

Values = Any  # a NumPy array or a tensor


@dataclass(frozen=True)
class Arrays:
    device: torch.device
    is_small: bool

    @classmethod
    def like(cls, example: Tensor) -> Self:
        return cls(example.device, example.is_cpu and example.numel() < LARGE)

    @property
    def library(self) -> Any:
        return np if self.is_small else torch

    @property
    def fft(self) -> Any:
        return scipy.fft if self.is_small else torch.fft

    def of(self, tensor: Tensor) -> Values:
        """It shares the tensor's memory, if that is on the right device."""
        return tensor.numpy() if self.is_small else sent(tensor, self.device)

    def tensor(self, values: Values) -> Tensor:
        return torch.from_numpy(values) if self.is_small else values

    def copy(self, values: Values) -> Values:
        return values.copy() if self.is_small else values.clone()

    def numbers(self, numbers: list[Any], dtype: type = np.float32) -> Values:
        array: Any = np.array(numbers, dtype)
        return array if self.is_small else sent(torch.from_numpy(array), self.device)

    def picked(self, rows: Values, indices: list[int]) -> Values:
        chosen = self.numbers(indices, np.int64)
        return rows.take(chosen, 0) if self.is_small else rows.index_select(0, chosen)

    def joined(self, batches: list[Values]) -> Values:
        return batches[0] if len(batches) == 1 else self.library.concatenate(batches)

    def plus(self, base: Values, values: Values, factors: Values | float, out: Values = None) -> Values:
        """base + values * factors, in the shape of that product. `out` may be either of the first two."""
        if self.is_small:
            product = np.multiply(values, factors, dtype=np.float32)
            return np.add(product, base, product if out is None else out)
        if isinstance(factors, Tensor):
            return torch.addcmul(base, values, factors, out=out)
        return torch.add(base, values, alpha=factors, out=out)

    def clip(self, values: Values, low: float, high: float) -> Values:
        """In place."""
        return values.clip(low, high, values) if self.is_small else values.clamp_(low, high)

    def norms(self, rows: Values) -> Values:
        """Along the last axis, which is kept. They are never zero."""
        if self.is_small:
            return np.sqrt(np.vecdot(rows, rows))[..., None] + TINY
        return torch.linalg.vector_norm(rows, 2, -1, True) + TINY

    def units(self, rows: Values) -> Values:
        """In place, along the last axis."""
        rows /= self.norms(rows)
        return rows
