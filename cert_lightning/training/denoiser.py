"""The adaptive denoiser of the paper's equation 8."""

from typing import Any, Self

from torch import Tensor

from cert_lightning.certify.noise import Noise
from cert_lightning.models import load
from cert_lightning.training.base import Learner


class Denoiser(Learner):
    """Minimises |D(x + noise) - x| + |f(D(x + noise)) - f(x)|, in l2, where f gives a frozen classifier's logits.

    Args:
        classifier: A shipped name, a file or timm/NAME.
        noise: The noise to remove.
    """

    monitor = "noisy_accuracy"

    def __init__(self, classifier: str, noise: Noise, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classifier = load(classifier).requires_grad_(False)
        self.noise = noise

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.classifier.eval()
        return self

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        denoised = self.network(self.add_noise(images, self.noise))
        pixel_gap = (denoised - images).flatten(1).norm(dim=1)
        logit_gap = (self.classifier(denoised) - self.classifier(images)).float().norm(dim=1)
        return (pixel_gap + logit_gap).mean()

    def measure(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        noisy = self.add_noise(images, self.noise)
        denoised = self.network(noisy)
        return {
            "noisy_accuracy": self.classifier(denoised).argmax(1) == labels,
            "undefended_accuracy": self.classifier(noisy).argmax(1) == labels,
            "rmse": (denoised - images).square().mean((1, 2, 3)).sqrt(),
        }
