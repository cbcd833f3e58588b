"""Weights files: ours, which describe their network, and plain ones from elsewhere. Reading runs no code."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.files import check_format, write_atomically
from cert_lightning.models.calibration import Calibration
from cert_lightning.models.network import Architecture, Network
from cert_lightning.models.speakers import architecture_name

FORMAT = 1
HEADER_KEY = "cert_lightning"
CHECKPOINT_PREFIX = "network.body."


def header(network: Network, recipe: dict[str, Any]) -> str:
    """What a file says about its weights, as JSON."""
    fields = {"format": FORMAT, "architecture": asdict(network.architecture), "recipe": recipe}
    return json.dumps(fields | ({"calibration": asdict(network.calibration)} if network.calibration else {}))


def save_network(network: Network, path: Path, recipe: dict[str, Any]) -> None:
    state = {key: value.contiguous() for key, value in network.body.state_dict().items()}
    write_atomically(path, safetensors.torch.save(state, {HEADER_KEY: header(network, recipe)}))


def load_network(path: Path, architecture: Architecture | None = None) -> Network:
    state, description = _read(path)
    if description is not None:
        network = _described_network(description, path)
        stored = network.architecture
        require(architecture in (None, stored), f"{path} has its own architecture, {stored.name}: name none")
    elif name := architecture_name(state):
        network = Network(Architecture(name))
        constants = {key: value for key, value in network.body.state_dict().items() if key.startswith("features.")}
        state = constants | {f"embedding.{key}": value for key, value in state.items()}
    elif architecture is not None:
        network = Network(architecture)
    else:
        raise UsageError(f"{path} holds only weights: name its architecture too, such as resnet20")
    _check_fit(network.body.state_dict(), state, f"{path} does not fit {network.architecture.name}")
    network.body.load_state_dict(state, strict=False)
    return network


def _read(path: Path) -> tuple[dict[str, Tensor], str | None]:
    content: dict[str, Any]
    try:
        if path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                content = (file.metadata() or {}) | {"state_dict": safetensors.torch.load_file(path)}
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
        state = content.get("state_dict", content)
        ours = {key: value for key, value in state.items() if key.startswith(CHECKPOINT_PREFIX)}
    except Exception as error:  # each kind of damage raises its own type
        cause = "it holds more than tensors" if "Unsupported global" in str(error) else first_line(error)
        raise UsageError(f"{path} is not a weights file that can be read safely: {cause}") from error
    prefix = CHECKPOINT_PREFIX if ours else "module."
    return {key.removeprefix(prefix): value for key, value in (ours or state).items()}, content.get(HEADER_KEY)


def _described_network(description: str, path: Path) -> Network:
    try:
        stored = json.loads(description)
        check_format(stored["format"], FORMAT, path)
        fields = stored["architecture"]
        network = Network(Architecture(**fields | {"mean": tuple(fields["mean"]), "std": tuple(fields["std"])}))
        network.recipe = stored["recipe"]
        network.calibration = Calibration(**stored["calibration"]) if "calibration" in stored else None
        return network
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} has a damaged description: {first_line(error)}") from error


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
