"""The distribution that a certificate is about: a centre, and steps from a closed set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import torch
from torch import Generator, Tensor

from cert_lightning.certify.bound import Bound
from cert_lightning.certify.noise import FAMILIES, Gaussian, Noise, RoughGaussian
from cert_lightning.core.devices import sent
from cert_lightning.core.errors import require
from cert_lightning.domains.base import Domain

CHUNK_VALUES = 2**21


class Denoiser(Protocol):
    def __call__(self, noisy: Tensor, sigma: float, generator: Generator) -> Tensor: ...

    def fields(self) -> dict[str, Any]: ...


class Step(ABC):
    """Only the first sees the centre, which is what lets Theorem 1 shift it."""

    @abstractmethod
    def __call__(self, values: Tensor, sampler: "Sampler", generator: Generator) -> Tensor: ...

    def fields(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class AddNoise(Step):
    noise: Noise

    def __call__(self, values: Tensor, sampler: "Sampler", generator: Generator) -> Tensor:
        return self.noise.sample(values.shape, generator).add_(values)

    def fields(self) -> dict[str, Any]:
        family = type(self.noise).__name__
        require(FAMILIES.get(family) is type(self.noise), f"a file cannot describe the noise family {family}")
        return {"family": family, **vars(self.noise)}


@dataclass(frozen=True)
class Denoise(Step):
    denoiser: Denoiser

    def __call__(self, values: Tensor, sampler: "Sampler", generator: Generator) -> Tensor:
        return self.denoiser(values, sampler.noise.width, generator)

    def fields(self) -> dict[str, Any]:
        return self.denoiser.fields()


@dataclass(frozen=True)
class Clip(Step):
    def __call__(self, values: Tensor, sampler: "Sampler", generator: Generator) -> Tensor:
        if sampler.bound.epsilon is None:  # rounding comes next, and keeps to the range
            return values
        return values.clamp_(sampler.domain.low, sampler.domain.high)


@dataclass(frozen=True)
class Project(Step):
    bound: Bound

    def __call__(self, values: Tensor, sampler: "Sampler", generator: Generator) -> Tensor:
        return self.bound.project(values, sampler.clean)

    def fields(self) -> dict[str, Any]:
        return asdict(self.bound)


@dataclass(frozen=True)
class Round(Step):
    """To what a file can hold, without leaving the bound."""

    def __call__(self, values: Tensor, sampler: "Sampler", generator: Generator) -> Tensor:
        return sampler.bound.quantize(values, sampler.clean, sampler.domain)


def usual_steps(noise: Noise, denoiser: Denoiser | None = None, bound: Bound | None = None) -> tuple[Step, ...]:
    denoising = [Denoise(denoiser)] if denoiser else []
    projection = [Project(bound)] if bound and bound.epsilon is not None else []
    return AddNoise(noise), *denoising, Clip(), *projection, Round()


@dataclass(frozen=True, eq=False)
class Sampler:
    center: Tensor
    clean: Tensor
    domain: Domain
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        has_noise = isinstance(self.steps[0], AddNoise)
        in_order = has_noise and self.steps == usual_steps(self.noise, self.denoiser, self.bound)
        require(in_order, "a sampler's steps are noise, any denoising, clipping, any projection, and rounding")

    @classmethod
    def from_fields(
        cls, center: Tensor, clean: Tensor, domain: Domain, steps: list[Any], denoiser: Callable[[Any], Denoiser]
    ) -> Self:
        """`denoiser` makes one from its fields."""
        readers: dict[str, Callable[..., Step]] = {
            "AddNoise": lambda family, **fields: AddNoise(FAMILIES[family](**fields)),
            "Denoise": lambda **fields: Denoise(denoiser(fields)),
            "Clip": Clip,
            "Project": lambda **fields: Project(Bound(**fields)),
            "Round": Round,
        }
        return cls(center, clean, domain, tuple(readers[step.pop("step")](**step) for step in steps))

    def fields(self) -> dict[str, Any]:
        steps = [{"step": type(step).__name__, **step.fields()} for step in self.steps]
        return {"domain": self.domain.name, "steps": steps}

    @cached_property
    def noise(self) -> Noise:
        return next(step.noise for step in self.steps if isinstance(step, AddNoise))

    @cached_property
    def denoiser(self) -> Denoiser | None:
        return next((step.denoiser for step in self.steps if isinstance(step, Denoise)), None)

    @cached_property
    def bound(self) -> Bound:
        return next((step.bound for step in self.steps if isinstance(step, Project)), Bound())

    def to(self, device: torch.device) -> Self:
        """The same distribution, for a generator on that device."""
        return replace(self, center=sent(self.center, device), clean=sent(self.clean, device))

    def roughly(self) -> Self:
        """A quicker sampler for a search, which proves nothing."""
        noise = RoughGaussian(self.noise.sigma) if type(self.noise) is Gaussian else self.noise
        return replace(self, steps=usual_steps(noise, self.denoiser, self.bound))

    def draw(self, count: int, generator: Generator) -> Tensor:
        return self.around(self.center.expand(count, *self.center.shape), generator)

    def around(self, centers: Tensor, generator: Generator) -> Tensor:
        """One sample for each of these centres, in place of the sampler's own."""
        for step in self.steps:
            centers = step(centers, self, generator)
        return centers


def chunk_rows(like: Tensor) -> int:
    """How many inputs to hold at once. It depends on their size alone, so batching changes no random draw."""
    return max(1, CHUNK_VALUES // like.numel())


def chunks(count: int, like: Tensor, most: int = CHUNK_VALUES) -> Iterator[int]:
    rows = min(chunk_rows(like), most)
    return (min(rows, count - start) for start in range(0, count, rows))
