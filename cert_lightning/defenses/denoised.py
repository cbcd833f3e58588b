"""A denoiser in front of the model (the paper's section 5.5)."""

import torch
from torch import Generator, Tensor

from cert_lightning.core.errors import require
from cert_lightning.models import Network
from cert_lightning.models.auxiliary import Auxiliary
from cert_lightning.models.diffusion import DiffusionDenoiser
from cert_lightning.models.identity import Model
from cert_lightning.query.guards import Defense


class Denoised(Defense):
    """Removes noise from every query.

    Args:
        denoiser: A diffusion denoiser with its sigma, or a network from images to images, or its name.
    """

    def __init__(self, denoiser: DiffusionDenoiser | str | Model = "cifar10-unet0.25") -> None:
        self.diffusion = denoiser if isinstance(denoiser, DiffusionDenoiser) else None
        if isinstance(denoiser, DiffusionDenoiser):
            require(denoiser.sigma, "as a defense, a diffusion denoiser needs its sigma")
            self.auxiliary, self.random = denoiser.auxiliary, denoiser.steps == "all"
        else:
            self.auxiliary = Auxiliary(denoiser)
            require(not self.auxiliary.identity["name"].startswith("ddpm"), "give a DDPM as a DiffusionDenoiser")
        self.independent_rows = isinstance(self.auxiliary.original, Network)

    def __repr__(self) -> str:
        steps = f", steps={self.diffusion.steps}, sigma={self.diffusion.sigma}" if self.diffusion else ""
        return "Denoised({name}, weights={weights}{steps})".format(**self.auxiliary.identity, steps=steps)

    def check_input(self, example: Tensor) -> None:
        self.auxiliary.check(example)
        require(self.diffusion or self.auxiliary(example[None])[0].shape == example.shape, f"{self} is not a denoiser")

    def to(self, device: torch.device) -> None:
        self.auxiliary.to(device)

    def before(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self.diffusion(inputs, 0, generator) if self.diffusion else self.auxiliary(inputs)
