"""Running a user's network exactly, and leaving it as it was."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from typing import Any

import torch
from torch import nn

from cert_lightning.core.errors import UnfitModelError, UsageError, first_line

LEARNS_OR_DRAWS = re.compile("BatchNorm|Dropout|DropPath|RReLU|StochasticDepth")


def chosen_device(name: str | None) -> torch.device:
    """By default an accelerator, if there is one."""
    try:
        device = torch.device(name or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise UsageError(f"cannot use the device {name}: {first_line(error)}") from error


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Eval mode, put back afterwards."""
    layers = model.modules() if isinstance(model, nn.Module) else []
    training = [layer for layer in layers if getattr(layer, "training", False)]  # frozen TorchScript has no mode
    if training:
        with suppress(NotImplementedError):  # an exported module keeps the mode that it was exported in
            model.eval()
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


@contextmanager
def exact_inference(model: Any = None) -> Iterator[None]:
    """Eval mode and no TF32, both put back afterwards."""
    backends = attrgetter("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")(torch.backends)
    with ExitStack() as restore:
        for backend in backends:
            restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # Torch refuses to read its older flags unless they agree with the newer ones, and some models do read them.
        with suppress(RuntimeError):
            restore.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
        with suppress(RuntimeError):
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.backends.cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for backend in backends:
            backend.fp32_precision = "ieee"
        with evaluating(model):
            yield


@contextmanager
def refusing_training_mode() -> Iterator[None]:
    """Stop any module, also one behind a function, before a query can change its batch statistics."""

    def check(module: nn.Module, _: Any) -> None:
        is_opaque = isinstance(module, torch.jit.ScriptModule)  # its layers call no hook
        for layer in module.modules() if is_opaque else [module]:
            kinds = [getattr(layer, "original_name", ""), *(kind.__name__ for kind in type(layer).__mro__)]
            if getattr(layer, "training", False) and any(map(LEARNS_OR_DRAWS.search, kinds)):
                _refuse(kinds[0] or kinds[1])
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else []:
            if node.target is torch.ops.aten.batch_norm.default and node.args[5]:
                _refuse("exported batch norm")

    with nn.modules.module.register_module_forward_pre_hook(check):
        yield


def _refuse(layer: str) -> None:
    raise UnfitModelError(f"the model runs a {layer} layer in training mode: call eval() on its network first")
