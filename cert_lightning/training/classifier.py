"""Plain and noise-augmented classifiers."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from cert_lightning.certify.noise import Noise
from cert_lightning.training.supervised import Supervised


class Classifier(Supervised):
    """Minimises cross-entropy.

    Args:
        noise: Added afresh to every training image, for randomized smoothing.
    """

    def __init__(self, noise: Noise | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.noise = noise
        self.monitor = "noisy_accuracy" if noise else "accuracy"

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.network(self.add_noise(images, self.noise) if self.noise else images), labels)

    def measure(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        views = {"accuracy": images}
        if self.noise:
            views["noisy_accuracy"] = self.add_noise(images, self.noise)
        return {name: self.network(view).argmax(1) == labels for name, view in views.items()}
