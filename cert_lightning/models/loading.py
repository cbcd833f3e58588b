"""From a name to a model."""

import hashlib
import importlib
import inspect
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cert_lightning.core.configured import Configured
from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.files import BUNDLED
from cert_lightning.models import speakers
from cert_lightning.models.enlarged import Enlarged
from cert_lightning.models.network import Architecture, Network
from cert_lightning.models.weights import load_network

CHECKPOINTS = BUNDLED / "checkpoints"
PUBLISHED_DDPM = "google/ddpm-cifar10-32"


@torch.inference_mode(False)
def load(source: str | Path, architecture: Architecture | str | None = None) -> Network:
    """A network in eval mode that takes images in [0, 1], or clips in [-1, 1].

    Args:
        source: A shipped name, a weights file, a SpeechBrain folder, timm/NAME or another known hub name.
        architecture: Needed only for a plain state dict from elsewhere.
    """
    if isinstance(architecture, str):
        architecture = Architecture(architecture)
    name, path, shipped = str(source), Path(source).expanduser(), shipped_checksums()
    if name in shipped:
        path = CHECKPOINTS / f"{name}.safetensors"
        intact = hashlib.sha256(path.read_bytes()).hexdigest() == shipped[name]
        require(intact, f"{path} does not match its checksum: install cert_lightning again")
    if path.is_dir():
        path /= speakers.WEIGHTS_FILE
        require(path.is_file(), f"{name} is a folder, and has no {speakers.WEIGHTS_FILE}: name a weights file")
    if path.is_file():
        return load_network(path, architecture).eval()
    on_hub = name.startswith("timm/") or name in (PUBLISHED_DDPM, *speakers.PUBLISHED)
    require(on_hub, f"{name} is not a file, a known hub name or one of: {', '.join(sorted(shipped))}")
    require(architecture is None, f"{name} has its own architecture: name none")
    try:
        if name in speakers.PUBLISHED:
            return _pretrained_speaker_encoder(name).eval()
        return (_pretrained_ddpm() if name == PUBLISHED_DDPM else _pretrained_timm(name)).eval()
    except Exception as error:  # the hub, the network and each library have their own types
        raise UsageError(f"cannot get {name}: {first_line(error)}") from error


def resolve(
    source: str, architecture: Architecture | str | None = None, enlarge_from: int | None = None
) -> Callable[..., Any]:
    """As `load`, and also `package.module:name`: a model, or a factory that takes no arguments."""
    names_code = re.fullmatch(r"[\w.]+:[\w.]+", source) and not Path(source).exists()
    model = _imported(source) if names_code else load(source, architecture)
    return model if enlarge_from is None else Enlarged(model, enlarge_from)


def _imported(source: str) -> Callable[..., Any]:
    module, _, attributes = source.partition(":")
    try:
        found: Any = reduce(getattr, attributes.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot import {source}: {first_line(error)}") from error
    model: Callable[..., Any] = found() if _is_factory(found) else found
    return model


def shipped_checksums() -> dict[str, str]:
    lines = (CHECKPOINTS / "SHA256SUMS").read_text().splitlines()
    return {file.removesuffix(".safetensors"): checksum for checksum, file in map(str.split, lines)}


def _is_factory(candidate: Callable[..., Any]) -> bool:
    if not callable(candidate) or isinstance(candidate, nn.Module | Configured) or inspect.isbuiltin(candidate):
        return False
    parameters = inspect.signature(candidate).parameters.values()
    return inspect.isclass(candidate) or all(
        parameter.default is not parameter.empty or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters
    )


def _pretrained_timm(source: str) -> Network:
    import timm

    name = source.removeprefix("timm/")
    require(timm.is_model(name), f"timm has no model named {name!r}")
    body = timm.create_model(name, pretrained=True)
    config = timm.data.resolve_model_data_config(body)
    architecture = Architecture(
        source,
        classes=body.num_classes,
        size=config["input_size"][-1],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        crop=config["crop_pct"],
        interpolation=config["interpolation"],
    )
    return Network(architecture, body)


def _pretrained_speaker_encoder(name: str) -> Network:
    from huggingface_hub import hf_hub_download

    return load_network(Path(hf_hub_download(name, speakers.WEIGHTS_FILE)))


def _pretrained_ddpm() -> Network:
    from diffusers import UNet2DModel

    body = UNet2DModel.from_pretrained(PUBLISHED_DDPM, low_cpu_mem_usage=False)
    return Network(Architecture("ddpm-cifar10", mean=(0.5,), std=(0.5,)), body)
