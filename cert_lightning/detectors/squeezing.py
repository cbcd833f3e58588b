"""Feature Squeezing (Xu, Evans and Qi, 2018)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.detectors.base import Scorer, Scoring
from cert_lightning.query.benign import Benign


@dataclass(eq=False)
class FeatureSqueezing(Scoring):
    """Flags a query if a squeezer moves the model's probabilities by more than `threshold`, in l1.

    The squeezers are fewer bits, a 2 x 2 median, and non-local means.

    Args:
        bits: For each channel.
        search: The side of the window in which non-local means looks for similar 3 x 3 patches.
        strength: How much it smooths, on the scale of 0 to 255.
    """

    usual_threshold = 1.41
    remembers = False

    bits: int = 5
    search: int = 13
    strength: float = 2.0

    def equip(self, model: Callable[[Tensor], Tensor], benign: Benign) -> Benign:
        self.model = model
        return benign

    def scorer(self) -> Scorer:
        return self._score

    def squeezed(self, images: Tensor) -> list[Tensor]:
        from skimage.restoration import denoise_nl_means

        levels = 2**self.bits - 1
        means = [
            denoise_nl_means(image, 3, self.search // 2, self.strength / 255, channel_axis=0).reshape(image.shape)
            for image in images.numpy()
        ]
        return [(images * levels).round() / levels, _median(images), torch.from_numpy(np.stack(means))]

    def _score(self, images: Tensor) -> Tensor:
        outputs = self.model(torch.cat([images, *self.squeezed(images)]))
        require(outputs.ndim == 2, "FeatureSqueezing needs a model that returns scores")
        probabilities = outputs.softmax(1).view(-1, len(images), outputs.shape[1])
        return (probabilities[1:] - probabilities[0]).abs().sum(2).amax(0)


def _median(images: Tensor) -> Tensor:
    """The second largest of each pixel and those above and to its left."""
    padded = F.pad(images, [1, 0, 1, 0], mode="replicate")
    high, low = (pick(padded[..., 1:], padded[..., :-1]) for pick in (torch.maximum, torch.minimum))
    return high[:, :, 1:].minimum(high[:, :, :-1]).maximum(low[:, :, 1:].maximum(low[:, :, :-1]))
