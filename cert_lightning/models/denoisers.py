"""Networks that map images to images."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cert_lightning.core.errors import require
from cert_lightning.models.layers import conv_bn_relu

TIMESTEPS = 1000


def _two_convs(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(conv_bn_relu(inputs, outputs), conv_bn_relu(outputs, outputs))


class UNet(nn.Module):
    """A three-level U-Net from a normalised noisy image to a clean one on the [0, 1] scale."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = nn.ModuleList([_two_convs(3, width), _two_convs(width, 2 * width)])
        self.bottom = _two_convs(2 * width, 4 * width)
        self.up = nn.ModuleList([_two_convs(6 * width, 2 * width), _two_convs(3 * width, width)])
        self.out = nn.Conv2d(width, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level in self.down:
            skips.append(level(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for level in self.up:
            skip = skips.pop()
            x = level(torch.cat([F.interpolate(x, skip.shape[2:]), skip], dim=1))
        return self.out(x).sigmoid()


def linear_schedule(timesteps: int, variance: str = "fixed_small") -> Any:
    from diffusers import DDPMScheduler

    return DDPMScheduler(timesteps, beta_schedule="linear", variance_type=variance)


def timestep_for(schedule: Any, sigma: float) -> int:
    """The first step whose noise reaches `sigma` on the scale of [0, 1], which is twice that on a DDPM's."""
    signal = schedule.alphas_cumprod
    step = int((((1 - signal) / signal).sqrt() < 2 * sigma).sum())
    require(step < len(signal), f"{len(signal)} timesteps never reach sigma {sigma}")
    return step


def published_ddpm() -> nn.Module:
    """The CIFAR-10 noise predictor of Ho et al. (2020), with attention at 16 pixels."""
    from diffusers import UNet2DModel

    network: nn.Module = UNet2DModel(
        sample_size=32,
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
        downsample_padding=0,
        flip_sin_to_cos=False,
        freq_shift=1,
        norm_eps=1e-6,
    )
    return network


def diffusion_unet(size: int, width: int) -> nn.Module:
    """The noise predictor of a DDPM: four levels of widths 1, 2, 4 and 8, with attention at the bottom."""
    from diffusers import UNet2DModel

    network: nn.Module = UNet2DModel(
        sample_size=size,
        block_out_channels=tuple(width * factor for factor in (1, 2, 4, 8)),
        down_block_types=("DownBlock2D",) * 4,
        up_block_types=("UpBlock2D",) * 4,
        norm_num_groups=8,
    )
    return network
