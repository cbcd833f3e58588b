"""What every input space provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Generator, Tensor

from cert_lightning.domains.probes import ProbeBasis
from cert_lightning.errors import require

ROUNDING_SLACK = 1e-4


class Domain(ABC):
    name: ClassVar[str]
    suffix: ClassVar[str]
    low: ClassVar[float]
    high: ClassVar[float] = 1.0
    step: ClassVar[float]  # between neighbouring values that a file can hold

    def clip(self, values: Tensor) -> Tensor:
        return values.clamp(self.low, self.high)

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
        return ProbeBasis(clean, generator)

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
