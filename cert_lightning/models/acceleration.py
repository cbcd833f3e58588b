"""A faster copy of a model, which differs from it only in rounding."""

import copy
from contextlib import suppress

import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

from cert_lightning.models.identity import Model, package_of

STATELESS_PACKAGES = ("cert_lightning", "diffusers", "timm", "torch", "torchvision")


@torch.inference_mode(False)  # a surrogate's copy must give gradients
def accelerated(model: Model) -> Model:
    """Channels last, with batch norm folded away. A model that may count or remember its calls is left as it is."""
    if not isinstance(model, nn.Module) or not all(map(_is_stateless, model.modules())):
        return model
    if not any(isinstance(layer, nn.Conv2d) for layer in model.modules()):
        return model
    with suppress(Exception):  # there may be no room for a copy, or no way to make one
        return _folded(copy.deepcopy(model).eval().requires_grad_(False)).to(memory_format=torch.channels_last)
    return model


def _is_stateless(layer: nn.Module) -> bool:
    hooked = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
    foreign_call = callable(vars(layer).get("inner"))  # a wrapper around a bare function
    return package_of(layer) in STATELESS_PACKAGES and not hooked and not foreign_call


def _folded(module: nn.Module) -> nn.Module:
    """Our wrappers keep their methods and attributes, so only what is inside them is traced."""
    for name in ("inner", "body"):
        if type(module).__module__.startswith("cert_lightning") and hasattr(module, name):
            setattr(module, name, _folded(getattr(module, name)))
            return module
    with suppress(Exception):  # a network that cannot be traced stays as it is
        return fuse(module, inplace=True)
    return module
