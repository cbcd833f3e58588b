"""The trained noise detector of the paper's section 5.5."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.detectors.base import Scorer, Scoring
from cert_lightning.models.auxiliary import Auxiliary


@dataclass(eq=False)
class NoiseDetector(Scoring):
    """Flags a query whose log odds of being noisy are above `threshold`.

    Args:
        network: A shipped name or a weights file. Of a larger image it sees the middle: resizing would hide noise.
    """

    usual_threshold = 0
    remembers = False

    network: str = "cifar10-noise-detector"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.auxiliary = Auxiliary(self.network)
        require(self.auxiliary.original.architecture.classes == 2, f"{self.network} is not a noise detector")

    def to(self, device: torch.device) -> None:
        self.auxiliary.to(device)

    def scorer(self) -> Scorer:
        return self._score

    def _score(self, images: Tensor) -> Tensor:
        size = self.auxiliary.original.architecture.size
        top, left = (max(0, side - size) // 2 for side in images.shape[2:])
        return self.auxiliary(images[:, :, top : top + size, left : left + size].expand(-1, 3, -1, -1)).diff()[:, 0]
