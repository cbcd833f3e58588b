"""JPEG compression of every query (Dziugaite, Ghahramani and Roy, 2016)."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from cert_lightning.core.errors import require
from cert_lightning.domains.image import Images, require_image
from cert_lightning.domains.media import jpeg
from cert_lightning.query.guards import Defense


@dataclass
class JPEG(Defense):
    """Saves each query as a JPEG file and reads it back, as many upload pipelines do.

    Args:
        quality: From 1 to 100.
    """

    independent_rows = True

    quality: int = 75

    def __post_init__(self) -> None:
        require(self.quality in range(1, 101), f"JPEG's quality must be a whole number to 100, not {self.quality}")

    def check_input(self, example: Tensor) -> None:
        require_image(example, self)

    def before(self, inputs: Tensor, generator: Generator) -> Tensor:
        files = Images(channels=inputs.shape[1])
        return torch.stack([files.read(jpeg(image, self.quality)) for image in inputs.numpy()])
