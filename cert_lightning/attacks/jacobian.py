"""Jacobian augmentation (Papernot et al., 2017), and its top-3 form: new queries from the gradients of a copy."""

from collections.abc import Callable

import torch
from torch import Tensor

PERIOD = 3  # rounds, after which the original form turns its steps round

Copy = Callable[[Tensor], Tensor]


def toward(copy: Copy, images: Tensor, classes: Tensor) -> Tensor:
    """The sign of the gradient of each class's probability, taken of its log odds, which do not saturate."""
    with torch.enable_grad():
        logits, own = copy(images := images.clone().requires_grad_()), classes[:, None]
        log_odds = logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).logsumexp(1)
        return torch.autograd.grad(log_odds.sum(), images)[0].sign()


def original(copy: Copy, images: Tensor, labels: Tensor, round_: int) -> Tensor:
    """Toward the victim's own label, and every few rounds away from it. The first round is number 1."""
    return (-1) ** ((round_ - 1) // PERIOD) * toward(copy, images, labels)


def runner_up(copy: Copy, images: Tensor, labels: Tensor, ranks: Tensor) -> Tensor:
    """Toward the class that the copy ranks so high among the others. The likeliest has rank 0."""
    others = copy(images).scatter(1, labels[:, None], -torch.inf).argsort(1, descending=True)
    return toward(copy, images, others.gather(1, ranks[:, None])[:, 0])
