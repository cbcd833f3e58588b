"""Simulated further shots of one scene, as from a hand-held camera."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from cert_lightning.domains.image import Images

SHAKE = 0.03  # the deviation of each entry of a shot's affine map. 0.03 shifts it by 1.5% of its side.
EXPOSURE = 0.03  # the deviation of its gain
SENSOR_NOISE = 1 / 255


def retakes(scene: Tensor, count: int, generator: Generator) -> Tensor:
    """Only an image has any."""
    if scene.ndim != 3:
        return scene[None][:0]
    shots = scene.expand(count, *scene.shape)
    warps = torch.eye(2, 3) + SHAKE * torch.randn(count, 2, 3, generator=generator)
    grid = F.affine_grid(warps, list(shots.shape), align_corners=False)
    shots = F.grid_sample(shots, grid, "bicubic", "reflection", align_corners=False)
    gains = 1 + EXPOSURE * torch.randn(count, 1, 1, 1, generator=generator)
    return Images().quantize(shots * gains + SENSOR_NOISE * torch.randn(shots.shape, generator=generator))
