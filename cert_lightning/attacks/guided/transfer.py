"""A surrogate's gradients, as a family of directions."""

from dataclasses import replace

import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.surrogate import Surrogate, margin
from cert_lightning.attacks.guided.rays import Ray, Rays
from cert_lightning.attacks.vectors import units
from cert_lightning.certify.noise import Gaussian
from cert_lightning.core.arrays import Values
from cert_lightning.core.devices import sent
from cert_lightning.domains.probes import Augmentation
from cert_lightning.models.speakers import SpeakerEncoder

TOP_CLASSES = 10  # a surrogate that ranks the label among these knows the classes
SMOOTHING = 0.3  # gradients are taken under noise of this share of the ray's length, or under the certified noise


class Transfer:
    """Climbs the surrogate's margin if it knows the goal's classes, and else a distance between its features.

    Gradients through augmented copies transfer better to another model, and plain ones to the same or a close one.
    """

    def __init__(self, surrogate: Surrogate, rays: Rays, augment: Augmentation | None) -> None:
        self.surrogate, self.rays, self.augment = surrogate, rays, augment
        self.generator, self.settings, self.device = rays.generator, rays.settings, rays.problem.device
        goal, examples = rays.goal, rays.problem.examples
        self.anchor = surrogate(rays.clean[None])[0]
        classes = len(self.anchor)
        self.classifies = (
            not isinstance(getattr(surrogate.original, "body", surrogate.original), SpeakerEncoder)
            and classes > max(goal.label, goal.target or 0, 1)
            and int((self.anchor > self.anchor[goal.label]).sum()) < min(classes / 2, TOP_CLASSES)
        )
        self.attractor = surrogate(sent(examples[0][None], self.device))[0] if examples else None
        self.total = 0 * rays.origin

    def ray(self, length: float) -> Values:
        """The direction that does the surrogate most harm at this length. Each call refines the last."""
        ray = Ray(self.total / self.rays.arrays.norms(self.total), length, self.settings.sharpness)
        for _ in range(self.settings.ascent_steps):
            self.total = self.settings.momentum * self.total + self._gradients(1, ray, output_noise=0)[0]
            ray = replace(ray, direction=self.total / self.rays.arrays.norms(self.total))
        return ray.direction

    def probes(self, count: int, ray: Ray) -> Values:
        """Their signs are random, so that the answers show which gradients transfer."""
        gradients = self._gradients(count, ray, self.settings.output_noise)
        signs = torch.randint(2, (count, 1), generator=self.generator, device=self.device) * 2.0 - 1
        return gradients * self.rays.arrays.of(signs)

    def _gradients(self, count: int, ray: Ray, output_noise: float) -> Values:
        rays = self.rays
        width = rays.noise_width or SMOOTHING * ray.length / rays.root
        noise = Gaussian(width).sample((count, *rays.clean.shape), self.generator)
        points = rays.domain.clip(noise.add_(rays.center(ray, ray.length)))
        pushes = output_noise * units(Gaussian(1.0).sample((count, len(self.anchor)), self.generator))

        def objective(inputs: Tensor, rows: slice) -> Tensor:
            outputs = self.surrogate.forward(self.augment(inputs) if self.augment else inputs)
            return self._harm(outputs) + (outputs * pushes[rows]).sum(1)

        return rays.arrays.units(rays.arrays.of(self.surrogate.gradients(points, objective).flatten(1)))

    def _harm(self, outputs: Tensor) -> Tensor:
        if self.classifies:
            return margin(outputs, self.rays.goal)
        if self.attractor is not None:
            return -(outputs - self.attractor).norm(dim=1)
        return (outputs - self.anchor).norm(dim=1)
