"""The adaptive denoiser of the paper's equation 8."""

from dataclasses import replace
from typing import Any, Self

from torch import Tensor

from cert_lightning.certify.noise import Noise
from cert_lightning.data.base import Data
from cert_lightning.folders.run import RunFolder
from cert_lightning.models import Architecture, load
from cert_lightning.models.identity import identify
from cert_lightning.training.base import Learner


class Denoiser(Learner):
    """Minimises |D(x + noise) - x| + |f(D(x + noise)) - f(x)|, in l2, where f gives a frozen classifier's logits.

    Args:
        classifier: A shipped name, a file or timm/NAME.
        noise: The noise to remove.
        classifier_architecture: Needed for a plain state dict, or for a class of your own.
    """

    monitor = "noisy_accuracy"

    def __init__(
        self, classifier: str, noise: Noise, classifier_architecture: Architecture | str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.classifier = load(classifier, classifier_architecture).requires_grad_(False)
        self.sources["classifier"] = identify(self.classifier)["weights"]
        self.noise = noise

    def adapt(self, data: Data) -> None:
        """It gets the images that the classifier would."""
        shared = ("size", "width", "crop", "crop_mode", "interpolation")
        settings = {name: getattr(self.classifier.architecture, name) for name in shared}
        self.network.set_preprocessing(replace(self.network.architecture, **settings))
        self.network.trained_on |= self.classifier.trained_on

    def study(self, data: Data, folder: RunFolder) -> Data:
        super().study(data, folder)
        data.name_classes(self.classifier.class_names or ())
        return data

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
        labels = labels.where(labels >= 0, self.classifier(images).argmax(1))  # with none, its own answers serve
        noisy = self.add_noise(images, self.noise)
        denoised = self.network(noisy)
        return {
            "noisy_accuracy": self.classifier(denoised).argmax(1) == labels,
            "undefended_accuracy": self.classifier(noisy).argmax(1) == labels,
            "rmse": (denoised - images).square().mean((1, 2, 3)).sqrt(),
        }
