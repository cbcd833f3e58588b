"""A classifier's last layer, and a new one for other classes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.domains.image import Images
from cert_lightning.models.network import Network

Head = nn.Linear | nn.Conv2d


def set_classes(network: Network, names: Sequence[str]) -> bool:
    """Keeps a head whose outputs can be these classes, or else its rows of known names. Returns whether it is new."""
    known = network.class_names or []
    head, outputs = trace(network)
    are_numbers = list(names) == [str(number) for number in range(len(names))]
    is_new = not network.architecture.classes or outputs != len(names) or not (known in ([], names) or are_numbers)
    if is_new:
        old = {key: value.clone() for key, value in head.state_dict().items()} if head and known else {}
        new = resize_head(network, len(names)).state_dict()
        for name in set(names) & set(known) if old else ():
            for key in old:
                new[key][names.index(name)] = old[key][known.index(name)]
    network.architecture, network.class_names = replace(network.architecture, classes=len(names)), list(names)
    return is_new


def resize_head(network: Network, classes: int) -> Head:
    if reset := getattr(network.body, "reset_classifier", None):  # timm's
        reset(classes)
    elif head := trace(network)[0]:
        head.weight = nn.Parameter(torch.empty(classes, *head.weight.shape[1:]))
        head.bias = None if head.bias is None else nn.Parameter(torch.empty(classes))
        setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", classes)
        head.reset_parameters()
    head, outputs = trace(network)
    if head is None or outputs != classes:
        raise UsageError(f"cannot give {network.architecture.name} a new head: make it with {classes} outputs")
    return head


def trace(network: Network) -> tuple[Head | None, int]:
    """The linear or convolutional layer that runs last, and the number of outputs, from one blank input."""
    name, domain, called = network.architecture.name, network.domain, list[Head]()
    shape = (domain.channels or 3, *(domain.sides or ())) if isinstance(domain, Images) else (16_000,)
    layers = [layer for layer in network.modules() if isinstance(layer, Head)]
    hooks = [layer.register_forward_hook(lambda layer, *_: called.append(layer)) for layer in layers]
    modes = {module: module.training for module in network.modules()}
    try:
        with torch.no_grad():
            scores = network.eval()(torch.zeros(2, *shape))
    except (AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"{name} fails on inputs of shape {shape}: {first_line(error)}. {domain.advice}") from error
    finally:
        for hook in hooks:
            hook.remove()
        for module, mode in modes.items():
            module.training = mode
    require(isinstance(scores, Tensor) and scores.ndim == 2, f"{name} must return one row of logits for each input")
    are_probabilities = scores.shape[1] > 1 and scores.min() >= 0 and scores.sum(1).allclose(torch.ones(2))
    require(not are_probabilities, f"{name} returns probabilities, and training needs logits: leave out its softmax")
    return called[-1] if called else None, scores.shape[1]
