"""A denoiser in front of the model (the paper's section 5.5)."""

import torch
from torch import Generator, Tensor

from cert_lightning.certify.denoising import DiffusionDenoiser
from cert_lightning.errors import require
from cert_lightning.models.helper import Helper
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
            self.helper, self.random = denoiser.helper, denoiser.steps == "all"
        else:
            self.helper = Helper(denoiser)
            require(not self.helper.identity["name"].startswith("ddpm"), "give a DDPM as a DiffusionDenoiser")

    def __repr__(self) -> str:
        steps = f", steps={self.diffusion.steps}, sigma={self.diffusion.sigma}" if self.diffusion else ""
        return "Denoised({name}, weights={weights}{steps})".format(**self.helper.identity, steps=steps)

    def check_input(self, example: Tensor) -> None:
        self.helper.check(example)
        require(self.diffusion or self.helper(example[None])[0].shape == example.shape, f"{self} is not a denoiser")

    def to(self, device: torch.device) -> None:
        self.helper.to(device)

    def before(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self.diffusion(inputs, 0, generator) if self.diffusion else self.helper(inputs)
