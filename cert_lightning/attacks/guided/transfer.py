"""A surrogate's gradients, as a family of directions."""

from dataclasses import replace

import torch
from torch import Tensor

from cert_lightning.attacks.certifiable.surrogate import Surrogate, margin
from cert_lightning.attacks.guided.rays import Ray, Rays
from cert_lightning.attacks.vectors import unit, units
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
        self.generator, self.settings = rays.generator, rays.settings
        goal, examples = rays.goal, rays.problem.examples
        self.anchor = surrogate(rays.clean[None])[0]
        classes = len(self.anchor)
        self.classifies = (
            not isinstance(getattr(surrogate.original, "body", surrogate.original), SpeakerEncoder)
            and classes > max(goal.label, goal.target or 0, 1)
            and int((self.anchor > self.anchor[goal.label]).sum()) < min(classes / 2, TOP_CLASSES)
        )
        self.attractor = surrogate(examples[0][None])[0] if examples else None
        self.total = torch.zeros_like(rays.clean)

    def ray(self, length: float) -> Tensor:
        """The direction that does the surrogate most harm at this length. Each call refines the last."""
        ray = Ray(unit(self.total), length, self.settings.sharpness)
        for _ in range(self.settings.ascent_steps):
            self.total = self.settings.momentum * self.total + self._gradients(1, ray, output_noise=0)[0]
            ray = replace(ray, direction=unit(self.total))
        return ray.direction

    def probes(self, count: int, ray: Ray) -> Tensor:
        """Their signs are random, so that the answers show which gradients transfer."""
        gradients = self._gradients(count, ray, self.settings.output_noise)
        signs = torch.randint(2, (count, *[1] * ray.direction.ndim), generator=self.generator) * 2 - 1
        return gradients * signs

    def _gradients(self, count: int, ray: Ray, output_noise: float) -> Tensor:
        rays = self.rays
        width = rays.noise_width or SMOOTHING * ray.length / rays.root
        noise = torch.empty(count, *rays.clean.shape).normal_(0, width, generator=self.generator)
        points = rays.domain.clip(noise.add_(rays.center(ray, ray.length)))
        pushes = output_noise * units(torch.randn(count, len(self.anchor), generator=self.generator))

        def objective(inputs: Tensor, rows: slice) -> Tensor:
            outputs = self.surrogate.forward(self.augment(inputs) if self.augment else inputs)
            return self._harm(outputs) + (outputs * pushes[rows]).sum(1)

        return units(self.surrogate.gradients(points, objective).contiguous())

    def _harm(self, outputs: Tensor) -> Tensor:
        if self.classifies:
            return margin(outputs, self.rays.goal)
        if self.attractor is not None:
            return -(outputs - self.attractor).norm(dim=1)
        return (outputs - self.anchor).norm(dim=1)
