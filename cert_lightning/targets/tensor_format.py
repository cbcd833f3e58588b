"""How a batch becomes the array that an exported or served model takes."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.core.errors import require


@dataclass(frozen=True)
class TensorFormat:
    """The model gets (scale * input - mean) / std.

    Args:
        layout: Where the channels are. By default what an ONNX file shows, or else first.
        dtype: By default an ONNX file's, or else float32.
        scale: By default 255 for uint8, and else 1.
        mean: For each channel, in the order red, green, blue.
        std: Likewise.
        bgr: The model takes blue first.
    """

    layout: Literal["nchw", "nhwc"] | None = None
    dtype: Literal["float16", "float32", "float64", "uint8"] | None = None
    scale: float | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def __call__(self, batch: Tensor) -> NDArray[Any]:
        is_bytes, is_normalised = self.dtype == "uint8", any(self.mean) or set(self.std) != {1}
        require(not (is_bytes and is_normalised), "a model that takes uint8 normalises by itself: give no mean or std")
        if (scale := self.scale or (255 if is_bytes else 1)) != 1:
            batch = (batch * scale).round_() if is_bytes else batch * scale
        if is_normalised:
            mean, std = (torch.tensor(values).view(-1, *[1] * (batch.ndim - 2)) for values in (self.mean, self.std))
            batch = (batch - mean) / std
        batch = batch.flip(1) if self.bgr else batch
        batch = batch.movedim(1, -1) if self.layout == "nhwc" else batch
        return batch.contiguous().numpy().astype(self.dtype or "float32", copy=False)
