"""Weights files: ours, which describe their network, and plain ones from elsewhere. Reading runs no code."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.files import check_format, write_atomically
from cert_lightning.models.calibration import Calibration
from cert_lightning.models.class_names import CIFAR10_NAMES, CIFAR100_NAMES
from cert_lightning.models.heads import resize_head, trace
from cert_lightning.models.network import Architecture, Network
from cert_lightning.models.speakers import architecture_name

FORMAT = 3
HEADER_KEY = "cert_lightning"
CHECKPOINT_PREFIX = "network.body."
TRAINED_ON = {"CIFAR10": CIFAR10_NAMES, "CIFAR100": CIFAR100_NAMES}
STATE_KEYS = ("state_dict", "model_state_dict", "model", "net", "network", "weights")
WRAPPERS = re.compile(r"^(module\.)+|(?<![^.])_orig_mod\.(module\.)*")  # of DDP, and of torch.compile


def header(network: Network, recipe: dict[str, Any]) -> str:
    """What a file says about its weights, as JSON."""
    fields = {"format": FORMAT, "architecture": asdict(network.architecture), "recipe": recipe}
    fields |= {"class_names": network.class_names, "trained_on": " ".join(sorted(network.trained_on))}
    return json.dumps(fields | ({"calibration": asdict(network.calibration)} if network.calibration else {}))


def save_network(network: Network, path: Path, recipe: dict[str, Any]) -> None:
    state = {
        key: value.clone(memory_format=torch.contiguous_format) for key, value in network.body.state_dict().items()
    }
    write_atomically(path, safetensors.torch.save(state, {HEADER_KEY: header(network, recipe)}))


def load_network(path: Path, architecture: Architecture | None = None) -> Network:
    state, description = _read(path)
    if description is not None:
        network = _described_network(description, path, architecture)
    elif name := architecture_name(state):
        network = Network(Architecture(name))
        constants = {key: value for key, value in network.body.state_dict().items() if key.startswith("features.")}
        state = constants | {f"embedding.{key}": value for key, value in state.items()}
    elif architecture is not None:
        network = Network(architecture)
    else:
        raise UsageError(f"{path} holds only weights: name its architecture too, such as resnet20")
    _fit(network.body, state, f"{path} does not fit {network.architecture.name}")
    return network


def describes_itself(path: Path) -> bool:
    return _read(path)[1] is not None


def load_into(network: nn.Module, path: Path) -> None:
    require(path.is_file(), f"{path} is not a file")
    _fit(network, _read(path)[0], f"{path} does not fit {type(network).__name__}")


def _fit(network: nn.Module, state: dict[str, Tensor], message: str) -> None:
    """The weights may stand under one prefix, as those of a LightningModule's network do."""
    expected = network.state_dict()
    if (first := next(iter(expected), None)) and first not in state:
        prefixes = {key.removesuffix(first) for key in state if key.endswith(f".{first}")}
        whole = [each for each in prefixes if all(each + key in state for key in dict(network.named_parameters()))]
        require(len(whole) < 2, f"{message}: it holds several such networks, under {' and '.join(sorted(whole))}")
        for prefix in whole:
            state = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    _check_fit(expected, state, message)
    network.load_state_dict(state, strict=False)


def _read(path: Path) -> tuple[dict[str, Tensor], str | None]:
    content: dict[str, Any]
    try:
        if path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                content = (file.metadata() or {}) | {"state_dict": safetensors.torch.load_file(path)}
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
        state = next((content[key] for key in STATE_KEYS if isinstance(content.get(key), dict)), content)
        ours = {key.removeprefix(CHECKPOINT_PREFIX): state[key] for key in state if key.startswith(CHECKPOINT_PREFIX)}
    except Exception as error:  # each kind of damage raises its own type
        raise UsageError(f"{path} is not a weights file that can be read safely: {_cause(path, error)}") from None
    return {WRAPPERS.sub("", key): value for key, value in (ours or state).items()}, content.get(HEADER_KEY)


def _cause(path: Path, error: Exception) -> str:
    """In our own words where torch's would advise turning off safe loading."""
    with path.open("rb") as file:
        start = file.read(100).lstrip().lower()
    causes = {
        "it is a web page, so its download went wrong": start.startswith(b"<"),
        "it is a Git LFS pointer: run git lfs pull": start.startswith(b"version https://git-lfs"),
        "it holds more than tensors: save the state dict alone": "Unsupported global" in str(error),
        "it is not a saved state dict": "weights_only" in str(error),
    }
    return next((cause for cause, holds in causes.items() if holds), first_line(error))


def _described_network(description: str, path: Path, named: Architecture | None) -> Network:
    try:
        stored = json.loads(description)
        check_format(stored["format"], FORMAT, path)
        fields = stored["architecture"]
        architecture = Architecture(**fields | {"mean": tuple(fields["mean"]), "std": tuple(fields["std"])})
        network = Network(_permitted(architecture, named, path))
        network.recipe = stored["recipe"]
        network.class_names = stored["class_names"] if stored["format"] > 2 else _names_from_recipe(network)
        network.trained_on = frozenset(stored.get("trained_on", "").split())
        if architecture.is_own and network.class_names and trace(network)[1] != architecture.classes:
            resize_head(network, architecture.classes)
        network.calibration = Calibration(**stored["calibration"]) if "calibration" in stored else None
        return network
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} has a damaged description: {first_line(error)}") from error


def _permitted(stored: Architecture, named: Architecture | None, path: Path) -> Architecture:
    """A file can name any code, so a user's class is imported only if the caller names it too."""
    require(
        not stored.is_own or (named and named.name == stored.name),
        f"{path} is of the class {stored.name}, and a file alone imports no code: name that as its architecture",
    )
    require(
        named in (None, stored, Architecture(stored.name)), f"{path} has its own architecture, {stored.name}: name none"
    )
    return stored


def _names_from_recipe(network: Network) -> list[str] | None:
    """Before format 3, only CIFAR's were known."""
    names = TRAINED_ON.get(network.recipe.get("data.class_path", "").rpartition(".")[2], "").split()
    classifies = network.recipe.get("model.class_path", "").endswith(("Classifier", "Trades"))
    return names if classifies and len(names) == network.architecture.classes else None


def _check_fit(expected: dict[str, Tensor], found: dict[str, Tensor], message: str) -> None:
    faults = {
        "missing": [key for key in expected if key not in found and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in found if key not in expected],
        "wrong shape": [
            f"{key} {tuple(found[key].shape)} for {tuple(value.shape)}"
            for key, value in expected.items()
            if key in found and found[key].shape != value.shape
        ],
    }
    listed = [
        f"{kind}: {', '.join(keys[:4])}" + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")
        for kind, keys in faults.items()
        if keys
    ]
    require(not listed, f"{message}; {'; '.join(listed)}")
