"""The distribution that a certificate is about."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Generator, Tensor

from cert_lightning.certify.denoising import DiffusionDenoiser
from cert_lightning.certify.noise import Noise
from cert_lightning.domains import Domain

CHUNK_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Sampler:
    """Centre plus noise, denoised if there is a denoiser, then clipped and rounded to what a file can hold."""

    center: Tensor
    noise: Noise
    domain: Domain
    denoiser: DiffusionDenoiser | None = None

    def draw(self, count: int, generator: Generator) -> Tensor:
        return self.around(self.center.expand(count, *self.center.shape), generator)

    def around(self, centers: Tensor, generator: Generator) -> Tensor:
        """One sample for each of these centres, in place of the sampler's own."""
        noisy = self.noise.sample(centers.shape, generator).add_(centers)
        return self.domain.quantize(self.denoiser(noisy, self.noise.width, generator) if self.denoiser else noisy)


def chunk_rows(like: Tensor) -> int:
    """How many inputs to hold at once. It depends on their size alone, so batching changes no random draw."""
    return max(1, CHUNK_VALUES // like.numel())


def chunks(count: int, like: Tensor, most: int = CHUNK_VALUES) -> Iterator[int]:
    rows = min(chunk_rows(like), most)
    return (min(rows, count - start) for start in range(0, count, rows))
