"""The white-box l2 attack of Carlini and Wagner (2017), as a yardstick for detectors. It is no query attack."""

import torch
from torch import Tensor

from cert_lightning.models.identity import Model

ROUNDS, STEPS, RATE = 4, 80, 0.02


def carlini_wagner(model: Model, images: Tensor, labels: Tensor) -> Tensor:
    """The nearest misclassified image that was found for each, leaving out those with none."""
    best, nearest = images.clone(), images.new_full((len(images),), torch.inf)
    weight, too_low, enough = torch.full_like(nearest, 0.1), torch.zeros_like(nearest), nearest.clone()
    for _ in range(ROUNDS):
        free = torch.atanh((2 * images - 1) * 0.999999).requires_grad_()
        optimizer, worked = torch.optim.Adam([free], RATE), torch.zeros_like(labels, dtype=torch.bool)
        for _ in range(STEPS):
            with torch.enable_grad():
                candidates = (free.tanh() + 1) / 2
                scores = model(candidates)
                lead = scores.gather(1, labels[:, None])[:, 0] - scores.scatter(1, labels[:, None], -torch.inf).amax(1)
                distances = (candidates - images).flatten(1).square().sum(1)
                (free.grad,) = torch.autograd.grad((distances + weight * lead.relu()).sum(), free)
            better = (lead < 0) & (distances < nearest)
            best[better], nearest[better] = candidates.detach()[better], distances.detach()[better]
            worked |= lead < 0
            optimizer.step()
        too_low, enough = too_low.where(worked, weight), weight.where(worked, enough)
        weight = (10 * weight).where(enough.isinf(), (too_low + enough) / 2)
    return best[nearest.isfinite()]
