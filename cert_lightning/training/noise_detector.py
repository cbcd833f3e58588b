"""The noise detector of the paper's section 5.5."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.certify.noise import Gaussian
from cert_lightning.core.errors import require
from cert_lightning.data.base import Data
from cert_lightning.models.heads import set_classes
from cert_lightning.training.base import Learner


class NoiseDetector(Learner):
    """Tells clean images (class 0) from images with Gaussian noise (class 1).

    Args:
        sigmas: The noise levels to train on and to measure.
    """

    monitor = "accuracy"

    def __init__(self, sigmas: tuple[float, ...] = (0.01, 0.025, 0.1, 0.25, 0.5), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(sigmas, "a noise detector needs at least one sigma")
        self.noises = [Gaussian(sigma) for sigma in sigmas]

    def adapt(self, data: Data) -> None:
        super().adapt(data)
        set_classes(self.network, ["clean", "noisy"])

    def on_test_start(self) -> None:
        require(self.network.architecture.classes == 2, "these are not a noise detector's weights, which has 2 classes")

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        clean, rest = images.tensor_split(2)
        shares = zip(rest.tensor_split(len(self.noises)), self.noises, strict=True)
        mixed = torch.cat([clean, *(self.add_noise(share, noise) for share, noise in shares)])
        is_noisy = torch.arange(len(images), device=self.device) >= len(clean)
        return F.cross_entropy(self.network(mixed), is_noisy.long())

    def measure(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        false_positives = self.network(images).argmax(1).float()
        detections = {
            f"detection_at_{noise.sigma}": self.network(self.add_noise(images, noise)).argmax(1).float()
            for noise in self.noises
        }
        balanced = (1 - false_positives + torch.stack(list(detections.values())).mean(0)) / 2
        return {"accuracy": balanced, "false_positives": false_positives, **detections}
