"""A model that is attacked at a lower resolution than its own."""

from dataclasses import replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.image import Images
from cert_lightning.models.identity import Model, Wrapper


class Enlarged(Wrapper):
    """Takes images of side `size`, and enlarges them bilinearly to the model's."""

    def __init__(self, model: Model, size: int) -> None:
        super().__init__(model)
        domain = getattr(model, "domain", None)
        if not isinstance(domain, Images) or domain.size is None:
            raise UsageError("only a model that states its image size can be given smaller images")
        require(
            0 < size <= min(domain.sides or [0]),
            f"the size to enlarge from must lie between 1 and {domain.size}, not {size}",
        )
        self.full_size, self.domain = domain.size, replace(domain, size=size)

    def settings(self) -> dict[str, Any]:
        return {"enlarged_from": self.domain.size}

    def forward(self, images: Tensor) -> Any:
        return self.inner(F.interpolate(images, self.full_size, mode="bilinear"))
