"""From a name to a model."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cert_lightning.core.configured import Configured
from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.files import BUNDLED
from cert_lightning.models import published, speakers
from cert_lightning.models.class_names import imagenet_names
from cert_lightning.models.enlarged import Enlarged
from cert_lightning.models.network import Architecture, Network
from cert_lightning.models.own import imported, names_code
from cert_lightning.models.weights import load_network

CHECKPOINTS = BUNDLED / "checkpoints"
PUBLISHED_DDPM = "google/ddpm-cifar10-32"


@torch.inference_mode(False)
def load(source: str | Path, architecture: Architecture | str | None = None) -> Network:
    """One of our networks, from a shipped name, a weights file, a SpeechBrain folder or a known hub name."""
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
    with _fetching(name):
        if name in speakers.PUBLISHED:
            return _pretrained_speaker_encoder(name).eval()
        return (_pretrained_ddpm() if name == PUBLISHED_DDPM else _pretrained_timm(name)).eval()


@torch.inference_mode(False)
def load_any(source: str | Path, architecture: Architecture | str | None = None) -> nn.Module:
    """As `load`, and also the classifiers of torchvision and transformers."""
    name = str(source)
    require(
        not name.endswith(".pt2"),
        f"{name} is a program, and loading it can run any code. If you trust it, name it as cl.targets.Exported(path)",
    )
    is_ours = name.startswith("timm/") or name in (PUBLISHED_DDPM, *speakers.PUBLISHED)
    if is_ours or not (name.startswith("torchvision/") or published.names_transformers(name)):
        return load(source, architecture)
    require(architecture is None, f"{name} has its own architecture: name none")
    with _fetching(name):
        read = published.from_torchvision if name.startswith("torchvision/") else published.from_transformers
        return read(name).eval()


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, the network and each library have their own types
        raise UsageError(f"cannot get {name}: {_refusal(error) or first_line(error)}") from error


def _refusal(error: BaseException | None) -> str | None:
    """Libraries report the hub's refusal as a lost connection, and keep it as the cause."""
    while error:
        if (status := getattr(getattr(error, "response", None), "status_code", None)) in (401, 403, 404):
            return f"the hub answered {status}: check the name, and that you are logged in and may use the model"
        error = error.__cause__ or error.__context__
    return None


def resolve(
    source: str, architecture: Architecture | str | None = None, enlarge_from: int | None = None
) -> Callable[..., Any]:
    """As `load_any`, and also `package.module:name`: a model, or a factory that takes no arguments."""
    model = _made(source) if names_code(source) else load_any(source, architecture)
    return model if enlarge_from is None else Enlarged(model, enlarge_from)


def _made(source: str) -> Any:
    found = imported(source)
    try:
        return found() if _is_factory(found) else found
    except TypeError as error:
        advice = "To give it arguments and weights, use cl.targets.Checkpoint"
        raise UsageError(f"cannot make {source}: {first_line(error)}. {advice}") from error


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
    channels, height, width = config["input_size"]
    require(channels == 3, f"{name} takes {channels} channels, where only colour models are supported")
    architecture = Architecture(
        source,
        classes=body.num_classes,
        size=height,
        width=None if width == height else width,
        crop_mode=config["crop_mode"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        crop=config["crop_pct"],
        interpolation=config["interpolation"],
    )
    network = Network(architecture, body)
    network.class_names = body.pretrained_cfg.get("label_names") or (
        imagenet_names() if body.num_classes == 1000 else None
    )
    return network


def _pretrained_speaker_encoder(name: str) -> Network:
    from huggingface_hub import hf_hub_download

    return load_network(Path(hf_hub_download(name, speakers.WEIGHTS_FILE)))


def _pretrained_ddpm() -> Network:
    from diffusers import UNet2DModel

    body = UNet2DModel.from_pretrained(PUBLISHED_DDPM, low_cpu_mem_usage=False)
    return Network(Architecture("ddpm-cifar10", mean=(0.5,), std=(0.5,)), body)
