"""Which model this is, and where it lives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from cert_lightning.streams import digest

Model = Callable[[Tensor], Any]


def identify(model: Model) -> dict[str, Any]:
    """A name, and a hash of the weights and normalisation. The hash is None where there are none to see."""
    if isinstance(model, Wrapper):
        return identify(model.inner) | model.settings()
    named = getattr(model, "architecture", None)
    name = getattr(named, "name", None) or getattr(model, "__name__", type(model).__name__)
    state = _state(model)
    return {"name": str(name), "weights": digest(*(state[key] for key in sorted(state))) if state else None}


def device_of(model: Model) -> torch.device:
    return next((tensor.device for tensor in _state(model).values()), torch.device("cpu"))


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """Eval mode, put back afterwards."""
    training = [layer for layer in model.modules() if layer.training] if isinstance(model, nn.Module) else []
    if training and isinstance(model, nn.Module):
        model.eval()
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


class Wrapper(nn.Module):
    """A model around another. Its identity is the inner one's, with its own settings."""

    def __init__(self, inner: Model) -> None:
        super().__init__()
        self.inner = inner

    def settings(self) -> dict[str, Any]:
        return {}


def _state(model: Model) -> dict[str, Tensor]:
    if not isinstance(model, nn.Module):
        return {}
    tensors = chain(model.named_parameters(), model.named_buffers())
    return {name: tensor for name, tensor in tensors if not name.endswith("num_batches_tracked")}
