"""Diffusion denoising of noisy images (the paper's Appendix B)."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Generator, Tensor

from cert_lightning.core.configured import Configured
from cert_lightning.core.errors import require
from cert_lightning.models.auxiliary import Auxiliary, batches
from cert_lightning.models.denoisers import TIMESTEPS, linear_schedule, timestep_for
from cert_lightning.models.loading import PUBLISHED_DDPM


class DiffusionDenoiser(Configured):
    """Treats a noisy image as a step of a DDPM's forward process, and undoes it.

    Args:
        source: google/ddpm-cifar10-32, or the weights file of a diffusion model from fit.
        steps: all runs the reverse process, as in the paper. one takes the model's first guess of the clean image.
        sigma: The noise to remove, on the scale of [0, 1]. In an attack it is by default the attack's.
        variance: Of the reverse process, as in diffusers. By default fixed_large for the published model, as it states.
    """

    def __init__(
        self,
        source: str = PUBLISHED_DDPM,
        steps: Literal["one", "all"] = "one",
        sigma: float | None = None,
        variance: Literal["fixed_small", "fixed_large"] | None = None,
    ) -> None:
        require(steps in ("one", "all"), f"a denoiser's steps must be one or all, not {steps!r}")
        require(sigma is None or sigma > 0, f"a denoiser's sigma must be positive, not {sigma}")
        self.source, self.steps, self.sigma = str(source), steps, sigma
        require(variance in (None, "fixed_small", "fixed_large"), f"a denoiser's variance cannot be {variance!r}")
        self.variance_type = variance or ("fixed_large" if source == PUBLISHED_DDPM else "fixed_small")
        self.certified_weights: str | None = None

    @classmethod
    def from_fields(cls, fields: dict[str, Any], source: str | Path | None = None) -> Self:
        """A certificate's denoiser. Its network is loaded on first use, and must have the certified weights."""
        variance = fields.get("variance", "fixed_small")
        denoiser = cls(str(source or fields["source"]), fields["steps"], fields["sigma"], variance)
        denoiser.certified_weights = str(fields["weights"])
        return denoiser

    def fields(self) -> dict[str, Any]:
        weights = self.certified_weights or self.auxiliary.identity["weights"]
        fields = {"source": self.source, "steps": self.steps, "sigma": self.sigma, "weights": weights}
        is_large = self.steps == "all" and self.variance_type == "fixed_large"
        return fields | ({"variance": self.variance_type} if is_large else {})

    @cached_property
    def auxiliary(self) -> Auxiliary:
        found = self.source == PUBLISHED_DDPM or Path(self.source).expanduser().is_file()
        require(found, f"the denoiser {self.source} is neither {PUBLISHED_DDPM} nor a weights file")
        auxiliary = Auxiliary(self.source)
        require(auxiliary.identity["name"].startswith("ddpm"), f"{self.source} is not a diffusion model")
        same = self.certified_weights in (None, auxiliary.identity["weights"])
        require(same, f"{self.source} is not the denoiser that was certified: its weights differ")
        return auxiliary

    @cached_property
    def schedule(self) -> Any:
        return linear_schedule(self.auxiliary.original.recipe.get("model.timesteps", TIMESTEPS), self.variance_type)

    def __call__(self, noisy: Tensor, sigma: float, generator: Generator) -> Tensor:
        """`sigma` serves if the denoiser has none of its own."""
        step = timestep_for(self.schedule, self.sigma or sigma)
        with torch.no_grad():
            return torch.cat([self._denoise(part, step, generator) for part in batches(noisy)])

    def _denoise(self, noisy: Tensor, first: int, generator: Generator) -> Tensor:
        network, schedule = self.auxiliary.model, self.schedule
        state = network.normalise(noisy.to(self.auxiliary.device)) * schedule.alphas_cumprod[first].sqrt()
        for step in range(first, -1, -1) if self.steps == "all" else [first]:
            result = schedule.step(network.body(state, step).sample, step, state, generator=generator)
            state = result.prev_sample
        clean: Tensor = (result.pred_original_sample.cpu().contiguous() + 1) / 2
        return clean
