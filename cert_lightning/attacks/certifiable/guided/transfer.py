"""Directions from a surrogate's gradients."""

import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.rays import Ray, Rays
from cert_lightning.attacks.certifiable.surrogate import Surrogate, margin
from cert_lightning.attacks.vectors import unit, units
from cert_lightning.models.speakers import SpeakerEncoder
from cert_lightning.query.attack import Steps


class Transfer:
    """Climbs the surrogate's margin if it knows the goal's classes, and else a distance between its features.

    An `augmented` one shows the surrogate warped and faded copies. Its gradients transfer better to another
    model, and the plain one's are better when the surrogate is the target or close to it.
    """

    def __init__(self, surrogate: Surrogate, rays: Rays, augmented: bool) -> None:
        self.surrogate, self.rays, self.augmented = surrogate, rays, augmented
        self.generator = rays.problem.stream(f"surrogate {augmented}")
        goal, examples = rays.goal, rays.problem.examples
        self.anchor = surrogate(rays.clean[None])[0]
        classes = len(self.anchor)
        self.classifies = (
            not isinstance(surrogate.original, SpeakerEncoder)
            and classes > max(goal.label, goal.target or 0, 1)
            and (int((self.anchor > self.anchor[goal.label]).sum()) < min(classes / 2, rays.settings.top_classes))
        )
        self.attractor = surrogate(examples[0][None])[0] if examples else None
        self.total = torch.zeros_like(rays.clean)
        self.best: Ray | None = None  # its shortest ray that met the goal

    def ray(self, length: float) -> Tensor:
        """The direction that does the surrogate most harm at this length. Each call refines the last."""
        for _ in range(self.rays.settings.ascent_steps):
            center = self.rays.center(unit(self.total), length)
            self.total = self.rays.settings.momentum * self.total + self.slopes(center, 1, differ=False)[0]
        return unit(self.total)

    def slopes(self, center: Tensor, count: int, differ: bool = True) -> Tensor:
        """Unit gradients under the certified noise."""
        points = self.rays.noise.sample((count, *center.shape), self.generator).add_(center)
        spread = self.rays.settings.output_noise if differ else 0
        pushes = spread * units(torch.randn(count, len(self.anchor), generator=self.generator))

        def objective(inputs: Tensor, rows: slice) -> Tensor:
            shown = self.rays.basis.augment(inputs, self.generator) if self.augmented else inputs
            outputs = self.surrogate.forward(shown)
            return self._harm(outputs) + (outputs * pushes[rows]).sum(1)

        return units(self.surrogate.gradients(self.rays.domain.clip(points), objective).contiguous())

    def _harm(self, outputs: Tensor) -> Tensor:
        if self.classifies:
            return margin(outputs, self.rays.goal)
        if self.attractor is not None:
            return -(outputs - self.attractor).norm(dim=1)
        return (outputs - self.anchor).norm(dim=1)


def choose_transfer(rays: Rays, surrogate: Surrogate, repeats: int, queries: int) -> Steps[Transfer | None]:
    """Try each style's rays on the model, at lengths that close in on the boundary, and keep the better."""
    settings = rays.settings
    styles = [False, True] if rays.basis.augments else [False]
    transfers = [Transfer(surrogate, rays, augmented) for augmented in styles]
    lengths, budget = [rays.first_length / 2] * len(transfers), rays.remaining()
    for round_ in range(settings.transfer_rounds):
        if budget - rays.remaining() + len(transfers) > queries / 2 or min(lengths) > 3 * rays.first_length:
            break
        tried = [Ray(transfer.ray(length), length) for transfer, length in zip(transfers, lengths, strict=True)]
        _, won = yield from rays.confirm(
            torch.stack([rays.center(ray.direction, ray.length) for ray in tried]), repeats
        )
        for index, (transfer, ray) in enumerate(zip(transfers, tried, strict=True)):
            if won[index] and (transfer.best is None or ray.length < transfer.best.length):
                transfer.best = ray
            step = 2 ** (settings.transfer_narrowing**round_) if transfer.best else 2
            lengths[index] = min(
                ray.length / step if won[index] else ray.length * step**settings.transfer_growth, rays.diameter
            )
    proven = {
        transfer: transfer.best.length / (1 + settings.augmented_bonus * transfer.augmented)
        for transfer in transfers
        if transfer.best
    }
    return min(proven, key=proven.__getitem__, default=None)
