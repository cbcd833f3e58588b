"""A network from elsewhere, with the normalisation that it expects in front of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.domains.base import Domain
from cert_lightning.models.identity import Model, Wrapper


class Preprocessed(Wrapper):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        inner: Model,
        mean: Sequence[float],
        std: Sequence[float],
        *,
        name: str,
        domain: Domain | None = None,
        class_names: Sequence[str] | None = None,
        bgr: bool = False,
    ) -> None:
        super().__init__(inner)
        require(all(std), "a standard deviation cannot be 0")
        self.name, self.domain, self.class_names, self.bgr = name, domain, class_names, bgr
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)

    def settings(self) -> dict[str, Any]:
        normalisation = [[round(value, 5) for value in each.tolist()] for each in (self.mean, self.std)]
        return {"name": self.name, "normalisation": normalisation}

    def normalise(self, inputs: Tensor) -> Tensor:
        by_channel = (-1, *[1] * (inputs.ndim - 2))
        return ((inputs.flip(1) if self.bgr else inputs) - self.mean.view(by_channel)) / self.std.view(by_channel)

    def forward(self, inputs: Tensor) -> Any:
        outputs = self.inner(self.normalise(inputs))
        return getattr(outputs, "logits", outputs)
