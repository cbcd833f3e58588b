"""Images as (channels, height, width) in [0, 1], on the 8-bit grid."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.domains.base import Domain
from cert_lightning.domains.media import png
from cert_lightning.domains.pictures import MAX_FILE_PIXELS, SUFFIXES, Picture, open_image

MAX_INPUT_PIXELS = 4096 * 4096


@dataclass(frozen=True)
class Images(Domain):
    """The image space, and how a file is brought to a network's resolution.

    Args:
        size: The side of the square that the network takes, or its height and width. None resizes nothing.
        crop: Share of the resized image's shorter side that the centre crop keeps.
        interpolation: A Pillow filter's name.
        channels: 3 for colour, 1 for greyscale. None reads colour and accepts both.
        crop_mode: As in timm: squash ignores the aspect ratio, and border pads with the colour `fill`.
        fill: For each channel, in [0, 1].
    """

    name = "image"
    suffix = ".png"
    readable = tuple(SUFFIXES)
    advice = "Check data.size, and for a greyscale model set data.channels=1"
    low = 0.0
    step = 1 / 255

    size: int | tuple[int, int] | None = None
    crop: float = 1.0
    interpolation: str = "bilinear"
    channels: int | None = None
    crop_mode: Literal["center", "squash", "border"] = "center"
    fill: tuple[float, ...] = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        is_valid = self.sides is None or (len(self.sides) == 2 and min(self.sides) > 0)
        require(is_valid, f"an image's size must be a side, or a height and a width, of at least 1, not {self.size}")
        require(self.channels in (None, 1, 3), f"an image has 1 or 3 channels, not {self.channels}")

    @property
    def sides(self) -> tuple[int, ...] | None:
        """The height and the width."""
        return None if self.size is None else (self.size,) * 2 if isinstance(self.size, int) else tuple(self.size)

    @property
    def mode(self) -> str:
        """Pillow's name for its channels."""
        return "L" if self.channels == 1 else "RGB"

    def check_shape(self, shape: tuple[int, ...]) -> None:
        require(
            len(shape) == 3 and shape[0] in (1, 3),
            f"an image must have shape (1 or 3 channels, height, width), not {shape}",
        )
        expected = (self.channels or shape[0], *(self.sides or shape[1:]))
        require(shape == expected, f"the model takes images of shape {expected}, not {shape}")
        require(
            shape[1] * shape[2] <= MAX_INPUT_PIXELS,
            f"an image of {shape[2]}x{shape[1]} is past the limit of {MAX_INPUT_PIXELS:,} pixels: resize it",
        )

    def convert(self, given: Any) -> Tensor:
        """Also from a Pillow image, or from its array of bytes."""
        if isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.shape[2:] in [(), (3,)]:
            given = Image.fromarray(np.ascontiguousarray(given))
        return self.read(given) if isinstance(given, Image.Image) else super().convert(given)

    def quantize(self, values: Tensor) -> Tensor:
        levels = values.new_full((), 255)  # a GPU would multiply by a plain number's reciprocal, and just miss the grid
        return values.mul(levels).round_().clamp_(0, 255).div_(levels)

    def encode(self, example: Tensor) -> bytes:
        return png(example.numpy(force=True))

    def read(self, source: Picture) -> Tensor:
        return to_pixels(self.open(source)) / 255

    def open(self, picture: Picture) -> Image.Image:
        """A file as the network takes it. One that already has the network's size is left untouched."""
        image = open_image(picture, self.mode)
        return image if self.sides in (None, image.size[::-1]) else self.resize(image)

    def resize(self, image: Image.Image) -> Image.Image:
        from timm.data.transforms_factory import transforms_imagenet_eval

        assert self.sides
        enlarged = max(image.size) / min(image.size) * (max(self.sides) / self.crop) ** 2
        require(enlarged <= MAX_FILE_PIXELS, f"an image of {image.size} is too thin to resize")
        fill = self.fill[: len(image.getbands())]
        steps = transforms_imagenet_eval(
            self.sides, self.crop, self.crop_mode, interpolation=self.interpolation, mean=fill, normalize=False
        )
        pixels = steps(image).permute(1, 2, 0).squeeze(2)
        return Image.fromarray(pixels.numpy())


def require_image(example: Tensor, user: object) -> None:
    require(example.ndim == 3, f"{type(user).__name__} works on images only")


def to_pixels(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous()
