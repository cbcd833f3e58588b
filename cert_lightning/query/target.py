"""The user's model as it is: float32, eval mode, and outputs checked."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.errors import UsageError, require
from cert_lightning.models import Verifier
from cert_lightning.models.acceleration import accelerated
from cert_lightning.models.helper import batches
from cert_lightning.models.identity import Model, device_of, evaluating

ACROSS_BATCHES = 3e-3  # the tolerance for scores that were computed in different batches


class Target:
    """Takes a batch on the CPU, and returns scores of shape (n, classes) or labels of shape (n,).

    Of a verifier it runs the encoder alone, and returns embeddings.
    """

    def __init__(self, model: Model, largest_batch: int | None = None) -> None:
        require(callable(model), f"the model must be callable, not a {type(model).__name__}: see cl.load")
        self.verifier = model if isinstance(model, Verifier) else None
        self.plain = self.verifier.inner if self.verifier else model
        self.model, self.device = accelerated(self.plain), device_of(model)
        self.largest_batch, self.rows = largest_batch, 0
        # glibc reuses freed blocks only up to the largest size that it has seen freed, at most 32 MB. Without this,
        # each batch's activations come as fresh pages, which costs a small network a fifth of its speed.
        torch.empty(2**25 - 2**16, dtype=torch.uint8)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._run(self.model, inputs)

    def in_batches(self, inputs: Tensor) -> Tensor:
        """For callers outside the scheduler."""
        parts = inputs.split(self.largest_batch) if self.largest_batch else batches(inputs)
        return torch.cat([self(part.clone()) for part in parts])

    def keep_the_faster_copy_if_it_agrees(self, example: Tensor) -> None:
        if self.model is not self.plain:
            fast, self.model = self.model, self.plain
            expected = self(example[None].clone())
            with suppress(Exception):
                if same_outputs(expected, self._run(fast, example[None].clone()), ACROSS_BATCHES):
                    self.model = fast

    def _run(self, model: Model, inputs: Tensor) -> Tensor:
        self.rows += len(inputs)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            returned = model(inputs.to(self.device))
        return _checked(torch.as_tensor(returned).flatten(1) if self.verifier else returned, len(inputs))


def same_outputs(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    """Equal labels, or scores that differ by no more than rounding, as a share of the largest."""
    if not first.is_floating_point():
        return bool((first == second).all())
    scale = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)


def labels_of(outputs: Tensor) -> Tensor:
    if outputs.ndim == 1:
        return outputs
    top, labels = outputs.max(1)
    if math.isfinite(sum(top.tolist())):
        return labels
    wins_outright = (outputs == torch.inf).sum(1) == 1
    return labels.masked_fill_(top.isnan() | ~(top.isfinite() | wins_outright), NO_ANSWER)


def withheld(outputs: Tensor, rows: Tensor) -> Tensor:
    """The outputs, with no answer in these rows."""
    return outputs.masked_fill(rows, NO_ANSWER) if outputs.ndim == 1 else outputs.masked_fill(rows[:, None], torch.nan)


@contextmanager
def exact_inference(model: Model) -> Iterator[None]:
    """Eval mode and no TF32, both put back afterwards."""
    backends = attrgetter("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")(torch.backends)
    precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        with evaluating(model):
            yield
    finally:
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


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
