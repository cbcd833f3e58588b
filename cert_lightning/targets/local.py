"""Targets in this process: a function, and a torch module."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import torch
from torch import Tensor, nn

from cert_lightning.core.devices import CPU
from cert_lightning.core.errors import require
from cert_lightning.domains.base import Domain
from cert_lightning.models.acceleration import accelerated
from cert_lightning.models.identity import Model, device_of, identify
from cert_lightning.models.inference import exact_inference
from cert_lightning.models.speakers import SpeakerEncoder
from cert_lightning.targets.base import Target
from cert_lightning.targets.outputs import Output


class Function(Target):
    """Any callable from a batch to scores or labels.

    Args:
        function: It may carry `domain` and `abstains` as attributes.
        domain: Such as Images(size=224). By default that of the data.
        classes: The class names, in the order of the outputs.
        output: By default the first checks find it, and refuse what is ambiguous.
        largest_batch: The most rows that it takes in one call.
        concurrency: The number of threads that may call it at once.
        abstains: NaN or a negative label is a deliberate refusal, and no fault.
        version: Your word that the same text means the same model, for resuming.
        device: Where it takes its batches. By default the first on which it works.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        domain: Domain | None = None,
        classes: Sequence[str] | None = None,
        output: Output | None = None,
        largest_batch: int | None = None,
        concurrency: int = 1,
        abstains: bool = False,
        version: str | None = None,
        device: str | None = None,
    ) -> None:
        require(callable(function), f"the model must be callable, not a {type(function).__name__}: see cl.load")
        require(output in (None, *get_args(Output)), f"output must be one of {', '.join(get_args(Output))}")
        require(concurrency > 0, f"concurrency must be at least 1, not {concurrency}")
        require(largest_batch is None or largest_batch > 0, f"largest_batch must be at least 1, not {largest_batch}")
        self.network = self.running = function
        self.domain = domain or getattr(function, "domain", None)
        self.abstains = abstains or bool(getattr(function, "abstains", False))
        self.classes = classes or getattr(function, "class_names", None)
        self.output, self.version = output, version
        self.largest_batch, self.concurrency = largest_batch, concurrency
        self.pinned = device is not None
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        self.devices = [torch.device(device)] if device else [CPU, accelerator or CPU]

    def predict(self, batch: Tensor) -> Any:
        return self.running(batch)

    def identity(self) -> dict[str, Any]:
        return identify(self.network)

    def to(self, device: torch.device) -> None:
        self.devices = self.devices if self.pinned else [CPU, device]

    def variants(self) -> Iterator[None]:
        """A function hides where its weights are."""
        for device in dict.fromkeys(self.devices):
            self.device = device
            yield

    @contextmanager
    def serving(self) -> Iterator[None]:
        # glibc reuses freed blocks only up to the largest size that it has seen freed, at most 32 MB. Without this,
        # each batch's activations come as fresh pages, which costs a small network a fifth of its speed.
        torch.empty(2**25 - 2**16, dtype=torch.uint8)
        with exact_inference(self.network), super().serving():
            yield


class Module(Function):
    """A torch module, which runs in eval mode and float32. It takes the settings of `Function`."""

    network: nn.Module

    def to(self, device: torch.device) -> None:
        self.network.to(device)
        super().to(device)

    def variants(self) -> Iterator[None]:
        if self.identity()["weights"] is None:  # frozen TorchScript hides them too
            yield from super().variants()
        else:
            self.device = device_of(self.network)
            yield

    def attach(self, clean: Tensor, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        embeds = isinstance(getattr(self.network, "body", None), SpeakerEncoder)
        require(not embeds, "a speaker encoder gives embeddings, not classes: attack it on trials, or as a cl.Verifier")
        has_head = getattr(getattr(self.network, "architecture", None), "classes", 1)
        require(has_head, "this model has no classifier head: it gives features, and can only be a surrogate")
        return super().attach(clean, given)

    def use_faster_copy(self, wanted: bool) -> bool:
        self.running = accelerated(self.network) if wanted else self.network
        return self.running is not self.network


def as_target(model: Model | Target, inputs: object = None) -> Target:
    """A function is first tried on the device of the `inputs` that it came with."""
    if isinstance(model, Target):
        return model
    target = Module(model) if isinstance(model, nn.Module) else Function(model)
    if isinstance(inputs, Tensor):
        target.devices.insert(0, inputs.device)
    return target
