"""Directions from a surrogate's gradients."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cert_lightning.attacks.certifiable.guided.scout import Ray, Scout
from cert_lightning.attacks.certifiable.surrogate import Surrogate, margin
from cert_lightning.attacks.vectors import unit, units
from cert_lightning.query.attack import Steps

AUDITION_ROUNDS = 8
VARIED_BONUS = 0.3  # a varied guide goes on improving for longer, so it wins a close audition
ASCENT_STEPS = 5  # for each ray
MEMORY = 0.97  # the weight that earlier gradients keep at each step
WANDER = 0.5  # the size of the random push on the outputs that makes probes differ
WARP = 0.1  # the most that an entry of a copy's affine map changes
FADE = 0.4  # the most contrast that a copy loses


class Guide:
    """Climbs the surrogate's margin if it knows the goal's classes, and else a distance between its features.

    A `varied` guide shows the surrogate warped and faded copies. Its gradients transfer better to another
    model, and the plain one's are better when the surrogate is the target or close to it.
    """

    def __init__(self, surrogate: Surrogate, scout: Scout, varied: bool) -> None:
        self.surrogate, self.scout, self.varied = surrogate, scout, varied
        self.generator = scout.problem.stream(f"surrogate {varied}")
        goal, examples = scout.goal, scout.problem.examples
        self.anchor = surrogate(scout.clean[None])[0]
        classes = len(self.anchor)
        self.classifies = (
            scout.problem.enrolment is None
            and classes > max(goal.label, goal.target or 0, 1)
            and (int((self.anchor > self.anchor[goal.label]).sum()) < min(classes / 2, 10))
        )
        self.attractor = surrogate(examples[0][None])[0] if examples else None
        self.total = torch.zeros_like(scout.clean)
        self.best: Ray | None = None  # its shortest ray that met the goal

    def ray(self, length: float) -> Tensor:
        """The direction that does the surrogate most harm at this length. Each call refines the last."""
        for _ in range(ASCENT_STEPS):
            center = self.scout.center(unit(self.total), length)
            self.total = MEMORY * self.total + self.slopes(center, 1, wander=0)[0]
        return unit(self.total)

    def slopes(self, center: Tensor, count: int, wander: float = WANDER) -> Tensor:
        """Unit gradients under the certified noise."""
        points = self.scout.noise.sample((count, *center.shape), self.generator).add_(center)
        pushes = wander * units(torch.randn(count, len(self.anchor), generator=self.generator))

        def objective(inputs: Tensor, rows: slice) -> Tensor:
            outputs = self.surrogate.forward(self._vary(inputs) if self.varied else inputs)
            return self._harm(outputs) + (outputs * pushes[rows]).sum(1)

        return units(self.surrogate.gradients(self.scout.domain.clip(points), objective).contiguous())

    def _vary(self, images: Tensor) -> Tensor:
        warps = torch.eye(2, 3) + torch.empty(len(images), 2, 3).uniform_(-WARP, WARP, generator=self.generator)
        grid = F.affine_grid(warps, list(images.shape), align_corners=False)
        warped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return warped.lerp(self.scout.clean.mean(), FADE * torch.rand(len(images), 1, 1, 1, generator=self.generator))

    def _harm(self, outputs: Tensor) -> Tensor:
        if self.classifies:
            return margin(outputs, self.scout.goal)
        if self.attractor is not None:
            return -(outputs - self.attractor).norm(dim=1)
        return (outputs - self.anchor).norm(dim=1)


def audition(scout: Scout, surrogate: Surrogate, repeats: int, queries: int) -> Steps[Guide | None]:
    """Try each style's rays on the model, at lengths that close in on the boundary, and keep the better guide."""
    styles = [False, True] if scout.clean.ndim == 3 else [False]  # only an image can be warped
    guides = [Guide(surrogate, scout, varied) for varied in styles]
    lengths, budget = [scout.first_length / 2] * len(guides), scout.remaining()
    for round_ in range(AUDITION_ROUNDS):
        if budget - scout.remaining() + len(guides) > queries / 2 or min(lengths) > 3 * scout.first_length:
            break
        rays = [Ray(guide.ray(length), length) for guide, length in zip(guides, lengths, strict=True)]
        _, won = yield from scout.contest(
            torch.stack([scout.center(ray.direction, ray.length) for ray in rays]), repeats
        )
        for index, (guide, ray) in enumerate(zip(guides, rays, strict=True)):
            if won[index] and (guide.best is None or ray.length < guide.best.length):
                guide.best = ray
            step = 2 ** (0.85**round_) if guide.best else 2
            lengths[index] = min(ray.length / step if won[index] else ray.length * step**0.7, scout.diameter)
    proven = {guide: guide.best.length / (1 + VARIED_BONUS * guide.varied) for guide in guides if guide.best}
    return min(proven, key=proven.__getitem__, default=None)
