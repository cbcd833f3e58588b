"""A network that a defense, a detector or a sampler runs for itself."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cert_lightning.models.acceleration import accelerated
from cert_lightning.models.identity import Model, device_of, identify
from cert_lightning.models.inference import evaluating
from cert_lightning.models.loading import load

BATCH_VALUES = 2**17


class Auxiliary:
    """Takes and returns tensors on the CPU. One that is loaded by name follows the target to its device."""

    def __init__(self, source: str | Path | Model) -> None:
        self.owned = isinstance(source, str | Path)
        self.original: Any = load(source) if isinstance(source, str | Path) else source
        self.identity = identify(self.original)
        self.device = device_of(self.original)

    @cached_property
    def model(self) -> Any:
        """Weights that were made in inference mode give no gradient, so they are copied."""
        tensors = self.original.state_dict().values() if isinstance(self.original, torch.nn.Module) else []
        with torch.inference_mode(False):
            is_frozen = any(isinstance(tensor, Tensor) and tensor.is_inference() for tensor in tensors)
            return accelerated(copy.deepcopy(self.original) if is_frozen else self.original)

    def to(self, device: torch.device) -> None:
        if self.owned:
            self.model.to(device)
            self.device = device

    def check(self, example: Tensor) -> None:
        if domain := getattr(self.original, "domain", None):
            domain.check(example)

    def __call__(self, inputs: Tensor) -> Tensor:
        with torch.no_grad(), evaluating(self.model):
            return torch.cat([self.model(part.to(self.device, copy=True)).float().cpu() for part in batches(inputs)])


def batches(inputs: Tensor) -> tuple[Tensor, ...]:
    """Parts small enough for their activations to stay in the cache."""
    return inputs.split(max(1, BATCH_VALUES // inputs[0].numel()))
