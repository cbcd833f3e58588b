"""The user's model as it is: float32, eval mode, and outputs checked."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.errors import UsageError, require
from cert_lightning.streams import digest

Model = Callable[[Tensor], Any]


class Target:
    """Takes a batch on the CPU, and returns scores of shape (n, classes) or labels of shape (n,)."""

    def __init__(self, model: Model) -> None:
        require(callable(model), f"the model must be callable, not a {type(model).__name__}: see cl.load")
        self.model = model.for_inference() if hasattr(model, "for_inference") else model
        self.device = device_of(model)
        # glibc reuses freed blocks only up to the largest size that it has seen freed, at most 32 MB. Without this,
        # each batch's activations come as fresh pages, which costs a small network a fifth of its speed.
        torch.empty(2**25 - 2**16, dtype=torch.uint8)

    def __call__(self, inputs: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return _checked(self.model(inputs.to(self.device)), len(inputs))


def labels_of(outputs: Tensor) -> Tensor:
    if outputs.ndim == 1:
        return outputs
    top, labels = outputs.max(1)
    return labels if math.isfinite(sum(top.tolist())) else labels.masked_fill_(~top.isfinite(), NO_ANSWER)


def device_of(model: Model) -> torch.device:
    return next((tensor.device for tensor in _state(model).values()), torch.device("cpu"))


def identify(model: Model) -> dict[str, Any]:
    """A name, and a hash of the weights and normalisation. The hash is None where there are none to see."""
    named = getattr(model, "architecture", None)
    name = getattr(named, "name", None) or getattr(model, "__name__", type(model).__name__)
    state = _state(model)
    return {"name": str(name), "weights": digest(*(state[key] for key in sorted(state))) if state else None}


@contextmanager
def exact_inference(model: Model) -> Iterator[None]:
    """Eval mode and no TF32, both put back afterwards."""
    modes = {layer: layer.training for layer in model.modules()} if isinstance(model, nn.Module) else {}
    backends = attrgetter("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")(torch.backends)
    precisions = [backend.fp32_precision for backend in backends]
    if isinstance(model, nn.Module):
        model.eval()
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


def _state(model: Model) -> dict[str, Tensor]:
    if not isinstance(model, nn.Module):
        return {}
    tensors = chain(model.named_parameters(), model.named_buffers())
    return {name: tensor for name, tensor in tensors if not name.endswith("num_batches_tracked")}


def _checked(returned: Any, rows: int) -> Tensor:
    try:
        outputs = torch.as_tensor(returned).detach().to("cpu", copy=True)  # the model may reuse its buffer
    except (RuntimeError, TypeError, ValueError):
        raise UsageError(f"the model must return scores or labels, not a {type(returned).__name__}") from None
    if outputs.ndim == 2 and len(outputs) == rows and outputs.shape[1] > 1:
        return outputs.float()
    if outputs.shape not in [(rows,), (rows, 1)]:
        raise UsageError(
            f"for {rows} inputs the model must return scores of shape ({rows}, classes) "
            f"or labels of shape ({rows},), not {tuple(outputs.shape)}"
        )
    labels = outputs.flatten().nan_to_num(NO_ANSWER, NO_ANSWER, NO_ANSWER)
    require(labels.long().eq(labels).all(), "the model returns one score an input: return one a class, or labels")
    return labels.long().clamp_(min=NO_ANSWER)
