"""What every input space provides."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.probes import ProbeBasis

ROUNDING_SLACK = 1e-4


class Domain(ABC):
    name: ClassVar[str]
    suffix: ClassVar[str]  # of the files that it writes
    readable: ClassVar[tuple[str, ...]]  # the suffixes of those that it reads
    advice: ClassVar[str] = ""  # for when a model fails on its first input
    low: ClassVar[float]
    high: ClassVar[float] = 1.0
    step: ClassVar[float]  # between neighbouring values that a file can hold

    def clip(self, values: Tensor) -> Tensor:
        return values.clamp(self.low, self.high)

    def convert(self, given: Any) -> Tensor:
        """One input from a tensor, an array or a file."""
        if isinstance(given, str | Path):
            return self.read(Path(given))
        try:
            values = given.detach() if isinstance(given, Tensor) else torch.from_numpy(np.array(given, np.float32))
        except (TypeError, ValueError):
            raise UsageError(f"an input cannot be a {type(given).__name__}") from None
        return values.to("cpu", torch.float32).contiguous()

    def coarse_noise(self, like: Tensor, cells: int, generator: Generator) -> Tensor:
        """Uniform noise that is constant over this many cells along each side."""
        channels, height, width = (1, 1, *like.shape)[-3:]
        coarse = torch.empty(1, channels, min(cells, height), cells).uniform_(self.low, self.high, generator=generator)
        return F.interpolate(coarse, (height, width)).view_as(like)

    def snr(self, clean: Tensor, example: Tensor) -> float | None:
        """The signal-to-noise ratio in decibels, where the domain has one."""
        return None

    def check(self, example: Tensor) -> None:
        """Refuse one input that does not belong to this space, naming the likely cause."""
        require(example.numel() > 0, "the input is empty")
        self.check_shape(tuple(example.shape))
        require(example.isfinite().all(), "the input holds NaN or infinity")
        least, most = (float(value) for value in example.aminmax())
        cause = "divide integer values by their full scale" if most > 8 else "let the model normalise them"
        require(
            least >= self.low - ROUNDING_SLACK and most <= self.high + ROUNDING_SLACK,
            f"{self.name} values must lie in [{self.low:g}, {self.high:g}], "
            f"but these span [{least:.3g}, {most:.3g}]: {cause}",
        )

    def probe_basis(self, clean: Tensor, generator: Generator, from_example: bool) -> ProbeBasis:
        """The random directions in which to probe around `clean`, for a search that may start from an example."""
        return ProbeBasis(clean, generator, from_example)

    @abstractmethod
    def check_shape(self, shape: tuple[int, ...]) -> None: ...

    @abstractmethod
    def quantize(self, values: Tensor) -> Tensor:
        """The nearest values that a file can hold."""

    @abstractmethod
    def read(self, source: Any) -> Tensor:
        """A file as a model takes it."""

    @abstractmethod
    def encode(self, example: Tensor) -> bytes:
        """The content of a lossless file that reads back as `quantize(example)`."""
