"""The trained noise detector of the paper's section 5.5."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cert_lightning.detectors.base import Scorer, Scoring
from cert_lightning.errors import require
from cert_lightning.models.helper import Helper


@dataclass(eq=False)
class NoiseDetector(Scoring):
    """Flags a query whose log odds of being noisy are above `threshold`.

    Args:
        network: A shipped name or a weights file. Of a larger image it sees the middle: resizing would hide noise.
    """

    usual_threshold = 0

    network: str = "cifar10-noise-detector"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.helper = Helper(self.network)
        require(self.helper.original.architecture.classes == 2, f"{self.network} is not a noise detector")

    def to(self, device: torch.device) -> None:
        self.helper.to(device)

    def scorer(self) -> Scorer:
        return self._score

    def _score(self, images: Tensor) -> Tensor:
        size = self.helper.original.architecture.size
        top, left = (max(0, side - size) // 2 for side in images.shape[2:])
        return self.helper(images[:, :, top : top + size, left : left + size].expand(-1, 3, -1, -1)).diff()[:, 0]
