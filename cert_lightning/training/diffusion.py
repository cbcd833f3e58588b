"""A denoising diffusion model (Ho et al., 2020) on diffusers."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import Callback, EMAWeightAveraging
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.models.denoisers import TIMESTEPS, linear_schedule, timestep_for
from cert_lightning.training.base import Learner


class Diffusion(Learner):
    """Learns to predict the noise under a linear schedule. Checkpoints hold the averaged weights.

    Args:
        timesteps: The length of the schedule.
        average_decay: The decay of the weights' exponential moving average.
        sigma: The noise, on the [0, 1] scale, at which one-step denoising is measured.
    """

    monitor = "rmse"
    mode = "min"
    signal: Tensor  # the share of variance that is still the image's, at each timestep

    def __init__(
        self, timesteps: int = TIMESTEPS, average_decay: float = 0.995, sigma: float = 0.25, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        spec = self.network.architecture
        require(
            spec.name.startswith("ddpm") and {*spec.mean, *spec.std} == {0.5},
            "a diffusion model needs a ddpmN architecture with mean and std [0.5], the scale of diffusers",
        )
        self.schedule = linear_schedule(timesteps)
        self.register_buffer("signal", self.schedule.alphas_cumprod, persistent=False)
        self.average_decay = average_decay
        self.measured_step = timestep_for(self.schedule, sigma)

    def configure_callbacks(self) -> Callback:
        return EMAWeightAveraging(decay=self.average_decay)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        steps = torch.randint(len(self.signal), (len(images),), device=self.device)
        return F.mse_loss(*self._predicted_and_true_noise(images, steps))

    def measure(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        steps = torch.full((len(images),), self.measured_step, device=self.device)
        predicted, noise = self._predicted_and_true_noise(images, steps)
        signal = self.signal[self.measured_step]
        denoised = images + (noise - predicted) * ((1 - signal) / signal).sqrt() / 2
        return {"rmse": (denoised.clamp(0, 1) - images).square().mean((1, 2, 3)).sqrt()}

    def _predicted_and_true_noise(self, images: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.randn_like(images)
        noisy = self.schedule.add_noise(self.network.normalise(images), noise, steps)
        return self.network.body(noisy, steps).sample.float(), noise

    def export(self, folder: Path) -> None:
        from diffusers import DDPMPipeline

        self.network.to(memory_format=torch.contiguous_format)
        DDPMPipeline(self.network.body, self.schedule).save_pretrained(folder / "diffusers")
        super().export(folder)
