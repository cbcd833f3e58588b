"""Fresh Gaussian noise on every query, before the model or after it."""

from dataclasses import dataclass

from torch import Generator, Tensor

from cert_lightning.certify.noise import Gaussian
from cert_lightning.core.errors import require
from cert_lightning.query.guards import Defense


@dataclass
class _Randomized(Defense):
    random = True
    independent_rows = True

    sigma: float

    def __post_init__(self) -> None:
        require(self.sigma > 0, f"a defense's sigma must be positive, not {self.sigma}")
        self.sigma = float(self.sigma)  # 1 and 1.0 are the same defense

    def _noisy(self, values: Tensor, generator: Generator) -> Tensor:
        return Gaussian(self.sigma).sample(values.shape, generator).add_(values)


@dataclass
class RandPre(_Randomized):
    """Noise on the input (Qin et al., 2021)."""

    sigma: float = 0.02

    def before(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self._noisy(inputs, generator)


@dataclass
class RandPost(_Randomized):
    """Noise on the scores (Chandrasekaran et al., 2020)."""

    needs_scores = True

    sigma: float = 0.2

    def after(self, outputs: Tensor, generator: Generator) -> Tensor:
        return self._noisy(outputs, generator)
