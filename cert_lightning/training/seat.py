"""SEAT's encoder (Zhang, Chen and Wagner, 2021): a classifier's features, fine-tuned against adversarial copies."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.data.base import Data
from cert_lightning.models.heads import resize_head
from cert_lightning.training.base import Learner
from cert_lightning.training.similarity import MARGIN, alter


class SEATEncoder(Learner):
    """Keeps an image near the copy that a step along the gradient moves farthest, and a margin from other images.

    Args:
        dimensions: The size of the embedding, which takes the place of the classifier's outputs.
        epsilon: The longest step, in l-infinity.
    """

    monitor = "matched"

    def __init__(self, dimensions: int = 64, epsilon: float = 0.15, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(dimensions > 0 and epsilon > 0, "SEAT's encoder needs positive dimensions and a positive epsilon")
        self.dimensions, self.epsilon = dimensions, epsilon

    def adapt(self, data: Data) -> None:
        super().adapt(data)
        resize_head(self.network, self.dimensions)
        self.network.architecture = replace(self.network.architecture, classes=self.dimensions)
        self.network.class_names = None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self.network.eval()  # batch statistics would tell copies from originals

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        to_copy, to_others = self._distances(images)
        return to_copy.square().mean() + (MARGIN**2 - to_others.square()).relu().mean()

    def measure(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        with torch.inference_mode(False), torch.no_grad():
            to_copy, to_others = self._distances(images.clone())
        nearest = to_others.min() if len(to_others) else MARGIN
        return {"matched": to_copy < nearest, "distance_to_copy": to_copy}

    def _distances(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From each image to its own copy, and between all pairs of images."""
        embedded = self.network(images).float()
        copies = self._farthest(images, embedded.detach())
        pairs = torch.ones(len(images), len(images), dtype=torch.bool, device=self.device).triu(1)
        return (self.network(copies) - embedded).norm(dim=1), torch.cdist(embedded, embedded)[pairs]

    def _farthest(self, images: Tensor, embedded: Tensor) -> Tensor:
        start = alter(images).requires_grad_()
        with torch.enable_grad():
            (slope,) = torch.autograd.grad((self.network(start) - embedded).square().sum(), start)
        lengths = self.epsilon * torch.rand(len(images), 1, 1, 1, device=self.device)
        return (start.detach() + lengths * slope.sign()).clamp(0, 1)
