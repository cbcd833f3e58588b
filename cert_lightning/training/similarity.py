"""The similarity encoder of Stateful Detection (Chen, Carlini and Wagner, 2020)."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cert_lightning.data.base import Data
from cert_lightning.models.encoder import EMBEDDING_SIZE
from cert_lightning.models.heads import trace
from cert_lightning.training.base import Learner

MARGIN = math.sqrt(10)


class SimilarityEncoder(Learner):
    """Learns to classify, then to keep an image near its altered copies and a margin from other images.

    Args:
        classifier_epochs: The length of the first phase.
        threshold: The distance below which the metrics call two images the same.
    """

    monitor = "accuracy"
    predicts_labels = True

    def __init__(self, classifier_epochs: int = 1, threshold: float = 1.44, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head = nn.Linear(EMBEDDING_SIZE, self.network.architecture.classes)
        self.classifier_epochs, self.threshold = classifier_epochs, threshold

    def adapt(self, data: Data) -> None:
        super().adapt(data)
        trace(self.network)  # trained weights take only their own size
        if (classes := len(data.own_classes() or ())) > self.head.out_features:
            self.network.architecture = replace(self.network.architecture, classes=classes)
            self.head = nn.Linear(EMBEDDING_SIZE, classes)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        embedded = self.network(images)
        classification = F.cross_entropy(self.head(embedded), labels)
        if self.current_epoch < self.classifier_epochs:
            return classification
        to_copy, to_others = self._distances(embedded, images)
        contrastive = to_copy.square().mean() + (MARGIN**2 - to_others.square()).relu().mean()
        return contrastive + 0 * classification  # DDP needs a gradient for every parameter

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout would put a distance between an image and itself. The network has no batch statistics.
        self.network.train(self.current_epoch < self.classifier_epochs)

    def measure(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        detected, confused = (gaps < self.threshold for gaps in self._distances(self.network(images), images))
        accuracy = (1 + detected.float() - confused.sum() / max(1, len(confused))) / 2
        return {"accuracy": accuracy, "detection": detected, "false_positives": confused}

    def _distances(self, embedded: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """From each image to its own altered copy, and to the copies of all other images in the batch."""
        distances = torch.cdist(embedded.float(), self.network(alter(images)).float())
        own = torch.eye(len(images), dtype=torch.bool, device=self.device)
        return distances[own], distances[~own]


def alter(images: Tensor) -> Tensor:
    """Give each image a little noise, and one of: a shift, a turn, a zoom, more or less light or contrast."""
    count = len(images)
    chosen = F.one_hot(torch.randint(5, (count,)), 5) * torch.empty(count, 1).uniform_(-1, 1)
    shift, turn, zoom, light, contrast = (chosen * torch.tensor([0.06, 0.1, 0.08, 0.09, 0.3])).to(images).T
    cos, sin = (1 + zoom) * turn.cos(), (1 + zoom) * turn.sin()
    motion = torch.stack([cos, -sin, shift, sin, cos, shift * torch.randn_like(shift).sign()], 1).view(-1, 2, 3)
    with torch.autocast(images.device.type, enabled=False):
        grid = F.affine_grid(motion, list(images.shape), align_corners=False)
        moved = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    light, contrast, sigma = (value.view(-1, 1, 1, 1) for value in (light, contrast, 0.06 * torch.rand_like(turn)))
    relit = moved + light + contrast * (moved - moved.mean((2, 3), keepdim=True))
    return (relit + sigma * torch.randn_like(images)).clamp(0, 1)
