"""The trade-off paper's three measurements, for Gaussian noise of standard deviation beta."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from cert_lightning.attacks.vectors import unit
from cert_lightning.core.errors import require
from cert_lightning.detectors.base import Scoring
from cert_lightning.detectors.stateful import Stateful

CURVE_POINTS = 60
PAIRS = 50  # of probes for one gradient
STEP = 0.005  # along the estimated gradient, as a root mean square


def noisy(images: Tensor, beta: float, generator: Generator) -> Tensor:
    return (images + beta * torch.randn(images.shape, generator=generator)).clamp(0, 1)


def scores_of_copies(detector: Scoring, images: Sequence[Tensor], beta: float, generator: Generator) -> Tensor:
    """Each image's noisy copy is scored after the image itself, stored as often as the detector has neighbours."""
    stored = getattr(detector, "neighbors", 1) if isinstance(detector, Stateful) else 0
    streams = (torch.stack([*[image] * stored, noisy(image, beta, generator)]) for image in images)
    return torch.stack([detector.scorer()(stream)[-1] for stream in streams])


def detection_curve(detector: Scoring, benign: Tensor, attacks: Tensor) -> dict[str, list[float]]:
    """The shares of benign and of attack scores that pass each of many thresholds, from strict to lax."""
    benign, attacks = detector.sign * benign, detector.sign * attacks
    ranks = np.unique(np.geomspace(1, len(benign), CURVE_POINTS).round().astype(int))
    thresholds = benign.sort(descending=True).values[ranks - 1].unique().flip(0)[:, None]
    return {
        "false_positives": [*(benign > thresholds).double().mean(1).tolist(), 1.0],
        "detection": [*(attacks > thresholds).double().mean(1).tolist(), 1.0],
    }


def area_under_curve(detector: Scoring, benign: Tensor, attacks: Tensor) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score([0] * len(benign) + [1] * len(attacks), detector.sign * torch.cat([benign, attacks])))


def distance_ratios(detector: Stateful, images: Tensor, beta: float, generator: Generator) -> Tensor:
    """Feature distance over input distance. The least and greatest estimate the Lipschitz constants."""
    copies = noisy(images, beta, generator)
    return detector.gap(detector.features(images), detector.features(copies)) / (copies - images).flatten(1).norm(dim=1)


def loss_gain(model: Callable[[Tensor], Tensor], image: Tensor, label: int, beta: float, generator: Generator) -> float:
    """The rise in cross-entropy from one step along a gradient that is estimated by finite differences."""

    def losses(points: Tensor) -> Tensor:
        scores = model(points.clamp(0, 1))
        require(scores.ndim == 2, "estimating gradients needs a model that returns scores")
        return F.cross_entropy(scores.double(), torch.full((len(points),), label), reduction="none")

    probes = beta * torch.randn(PAIRS, *image.shape, generator=generator)
    ahead, behind = losses(torch.cat([image + probes, image - probes])).chunk(2)
    direction = unit(torch.tensordot((ahead - behind), probes.double(), 1)).float()
    return float(losses(torch.stack([image, image + STEP * image.numel() ** 0.5 * direction])).diff())
