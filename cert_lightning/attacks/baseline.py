"""What the standard attacks share: a norm, a radius, and the checks of what each supports."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor

from cert_lightning.attacks.vectors import unit
from cert_lightning.core.errors import require
from cert_lightning.domains.image import require_image
from cert_lightning.query.attack import Attack


@dataclass
class Baseline(Attack):
    """A standard attack.

    Args:
        epsilon: The attack ends at its first success this near. Without it, it gets as near as the budget allows.
        norm: The norm of that distance.
    """

    norms: ClassVar[tuple[str, ...]] = ("l2", "linf")
    needs_images: ClassVar[bool] = False

    epsilon: float | None = None
    norm: Literal["l2", "linf"] = "l2"

    def __post_init__(self) -> None:
        name = type(self).__name__
        require(self.norm in self.norms, f"{name} has no {self.norm} form: choose {' or '.join(self.norms)}")
        for setting, value in vars(self).items():
            if isinstance(value, int | float):
                require(0 < value < math.inf, f"{name}'s {setting} must be a positive number, not {value}")

    def check_input(self, example: Tensor) -> None:
        if self.needs_images:
            require_image(example, self)

    def size(self, offset: Tensor) -> float:
        return float(offset.abs().max() if self.norm == "linf" else offset.norm())

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of size 1 that gains most along a gradient."""
        return gradient.sign() if self.norm == "linf" else unit(gradient)
