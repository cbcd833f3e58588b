"""TRADES adversarial training (Zhang et al., 2019)."""

from collections.abc import Callable
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.training.supervised import Supervised

START_NOISE = 0.001


class Trades(Supervised):
    """Minimises cross-entropy plus `beta` times the worst divergence within the radius.

    Args:
        norm: The norm of the radius.
        epsilon: The radius.
        beta: The weight of the divergence.
        steps: Ascent steps that seek the worst divergence.
        step_size: The length of each, by default 2.5 epsilon / steps, and at most epsilon.
        pgd_steps: Steps of the attack that measures robust accuracy, each of length epsilon / 4.
    """

    monitor = "robust_accuracy"

    def __init__(
        self,
        norm: Literal["linf", "l2"] = "linf",
        epsilon: float = 8 / 255,
        beta: float = 6.0,
        steps: int = 10,
        step_size: float | None = None,
        pgd_steps: int = 20,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(epsilon > 0 and steps > 0, "TRADES needs a positive epsilon and at least one step")
        self.norm, self.epsilon, self.beta, self.steps, self.pgd_steps = norm, epsilon, beta, steps, pgd_steps
        self.step_size = step_size or epsilon * min(1, 2.5 / steps)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        nearby = self.most_divergent(images)
        logits = self.network(images)
        return F.cross_entropy(logits, labels) + self.beta * divergence(logits, self.network(nearby))

    def most_divergent(self, images: Tensor) -> Tensor:
        training = self.network.training
        self.network.eval()  # the search must not move the batch statistics
        with torch.no_grad(), _uncached_autocast(images):
            clean = self.network(images)
        start = START_NOISE * torch.randn_like(images)
        found = self._ascend(lambda logits: divergence(clean, logits), images, start, self.steps, self.step_size)
        self.network.train(training)
        return found

    def measure(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        with torch.inference_mode(False):
            images, labels = images.clone(), labels.clone()
            start = torch.empty_like(images).uniform_(-self.epsilon, self.epsilon)
            attacked = self._ascend(
                lambda logits: F.cross_entropy(logits, labels),
                images,
                start,
                self.pgd_steps,
                self.epsilon / 4,
            )
        right = self.network(images).argmax(1) == labels
        return {"accuracy": right, "robust_accuracy": right & (self.network(attacked).argmax(1) == labels)}

    def _ascend(
        self,
        objective: Callable[[Tensor], Tensor],
        images: Tensor,
        start: Tensor,
        steps: int,
        step_size: float,
    ) -> Tensor:
        """Projected gradient ascent from `images + start`."""
        point = self._project(images, start)
        for _ in range(steps):
            with torch.enable_grad(), _uncached_autocast(images):
                (slope,) = torch.autograd.grad(objective(self.network(point.requires_grad_())), point)
            unit = slope.sign() if self.norm == "linf" else F.normalize(slope.flatten(1), eps=1e-30).view_as(slope)
            point = self._project(images, point.detach() + step_size * unit - images)
        return point

    def _project(self, images: Tensor, offsets: Tensor) -> Tensor:
        if self.norm == "linf":
            return (images + offsets.clamp(-self.epsilon, self.epsilon)).clamp(0, 1)
        return (images + offsets.renorm(2, 0, self.epsilon)).clamp(0, 1)


def divergence(clean_logits: Tensor, logits: Tensor) -> Tensor:
    """The mean KL(clean || other), from log-probabilities so that it stays finite."""
    clean, other = clean_logits.float().log_softmax(1), logits.float().log_softmax(1)
    return F.kl_div(other, clean, reduction="batchmean", log_target=True)


def _uncached_autocast(like: Tensor) -> torch.autocast:
    """Autocast would keep the weights that it casts here, cut off from the graph, for the training pass."""
    device = like.device.type
    return torch.autocast(device, enabled=torch.is_autocast_enabled(device), cache_enabled=False)
