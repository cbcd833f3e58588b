"""Noise families. All but `Smooth` add independent, symmetric noise to every value of an input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from cert_lightning.core.devices import sent
from cert_lightning.core.errors import UsageError, require
from cert_lightning.core.streams import numpy_stream, rough_normal

__all__ = ["Cauchy", "Gaussian", "GeneralizedNormal", "HyperbolicSecant", "Laplace", "Noise", "Smooth"]

COLOUR_SHARE = 0.8  # of smooth noise: the deviation of each channel's own part, beside that of the part they share


class Noise(ABC):
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(0 < value < math.inf, f"the noise's {name} must be a positive number, not {value}")

    @property
    def width(self) -> float:
        """The standard deviation, or the scale of a law that has none."""
        return float(vars(self)["sigma"])

    @abstractmethod
    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor: ...

    @abstractmethod
    def log_density(self, values: Tensor) -> Tensor:
        """The logarithm of the density at each value, up to a constant."""


@dataclass(frozen=True)
class Gaussian(Noise):
    """Normal noise with standard deviation `sigma`."""

    sigma: float

    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor:
        return _empty(shape, generator).normal_(0, self.sigma, generator=generator)

    def log_density(self, values: Tensor) -> Tensor:
        return (values / self.sigma).square() / -2


@dataclass(frozen=True)
class RoughGaussian(Gaussian):
    """For a search's own queries. No certificate can hold it."""

    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor:
        return rough_normal(shape, self.sigma, generator or torch.default_generator)


@dataclass(frozen=True)
class Laplace(Noise):
    """Double-exponential noise with standard deviation `sigma`."""

    sigma: float

    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor:
        uniform = _symmetric_uniform(shape, generator)
        return torch.log1p(-uniform.abs()).copysign(uniform) * (self.sigma / math.sqrt(2))

    def log_density(self, values: Tensor) -> Tensor:
        return values.abs() * (-math.sqrt(2) / self.sigma)


@dataclass(frozen=True)
class Cauchy(Noise):
    """Noise with density proportional to 1 / (z^2 + scale^2). It has no standard deviation."""

    scale: float

    @property
    def width(self) -> float:
        return self.scale

    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor:
        return torch.tan(_symmetric_uniform(shape, generator) * (math.pi / 2)) * self.scale

    def log_density(self, values: Tensor) -> Tensor:
        return -torch.log1p((values / self.scale).square())


@dataclass(frozen=True)
class HyperbolicSecant(Noise):
    """Noise with density proportional to sech(pi z / 2 sigma), whose standard deviation is `sigma`."""

    sigma: float

    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor:
        return torch.asinh(Cauchy(1.0).sample(shape, generator)) * (2 * self.sigma / math.pi)

    def log_density(self, values: Tensor) -> Tensor:
        scaled = values * (math.pi / 2 / self.sigma)
        return -torch.logaddexp(scaled, -scaled)


@dataclass(frozen=True)
class GeneralizedNormal(Noise):
    """Noise with density proportional to exp(-|z / a|^beta), scaled to standard deviation `sigma`."""

    sigma: float
    beta: float = 1.5

    @property
    def _a(self) -> float:
        return self.sigma * math.exp((math.lgamma(1 / self.beta) - math.lgamma(3 / self.beta)) / 2)

    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor:
        # A scale mixture of uniforms. PyTorch's gamma sampler takes no generator, so NumPy's is seeded.
        gamma = torch.from_numpy(
            numpy_stream(generator).standard_gamma(1 + 1 / self.beta, tuple(shape), dtype=np.float32)
        )
        uniform = _symmetric_uniform(shape, generator)
        return uniform * gamma.to(uniform.device).pow(1 / self.beta) * self._a

    def log_density(self, values: Tensor) -> Tensor:
        return -(values / self._a).abs().pow(self.beta)


@dataclass(frozen=True)
class Smooth(Noise):
    """Normal noise on a coarse grid, mostly in brightness, and enlarged bicubically. It looks like uneven light.

    Args:
        sigma: Its root mean square.
        cells: Along each side of an image. A signal has the square of this many.
    """

    sigma: float = 0.06
    cells: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.cells, int), f"the noise's cells must be a whole number, not {self.cells}")

    def sample(self, shape: Sequence[int], generator: Generator | None = None) -> Tensor:
        """`shape` is that of a batch."""
        channels, height, width = (1, 1, *shape[1:])[-3:]
        rows, columns = _enlarging(self.cells, height), _enlarging(self.cells if height > 1 else self.cells**2, width)
        coarse = Gaussian(1.0).sample((shape[0], 1 + channels, len(rows), len(columns)), generator)
        coarse = coarse[:, :1].add(coarse[:, 1:], alpha=COLOUR_SHARE) * (self.sigma / math.hypot(1, COLOUR_SHARE))
        return (sent(rows.T, coarse.device) @ coarse @ sent(columns, coarse.device)).view(*shape)

    def log_density(self, values: Tensor) -> Tensor:
        raise UsageError("Theorem 1 cannot shift a certificate whose noise is correlated, as Smooth is")


FAMILIES: dict[str, type[Noise]] = {
    family.__name__: family for family in (Gaussian, Laplace, Cauchy, HyperbolicSecant, GeneralizedNormal, Smooth)
}


@lru_cache(16)
def _enlarging(cells: int, size: int) -> Tensor:
    """Each cell's weight at each place along one axis, scaled to keep the mean square."""
    impulses = torch.eye(min(cells, size))[None, None]
    weights = F.interpolate(impulses, (min(cells, size), size), mode="bicubic")[0, 0]
    return weights / weights.square().sum(0).mean().sqrt()


def _empty(shape: Sequence[int], generator: Generator | None) -> Tensor:
    """Noise is drawn where its generator is."""
    return torch.empty(shape, device=generator.device if generator else None)


def _symmetric_uniform(shape: Sequence[int], generator: Generator | None) -> Tensor:
    """Uniform on (-1, 1). Half a float32 step keeps it off both ends, where quantiles are infinite."""
    return _empty(shape, generator).uniform_(generator=generator).mul_(2).sub_(1 - 2**-24)
