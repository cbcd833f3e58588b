"""A network with its preprocessing, built from plain data so that a weights file can describe it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.base import Domain
from cert_lightning.domains.image import Images
from cert_lightning.models.calibration import Calibration
from cert_lightning.models.classifiers import resnext29, vgg16, wide_resnet
from cert_lightning.models.denoisers import UNet, diffusion_unet, published_ddpm
from cert_lightning.models.encoder import similarity_encoder
from cert_lightning.models.gwad import HistogramClassifier
from cert_lightning.models.own import own_module
from cert_lightning.models.resnet import ResNet
from cert_lightning.models.speakers import SpeakerEncoder


@dataclass(frozen=True)
class Architecture:
    """Everything about a network but its weights.

    Args:
        name: For example resnet20, resnet110-projection, vgg16, wrn28-10, resnext29-8x64, timm/resnet18 or ecapa1024,
            or package.module:name of your own class.
        classes: Number of outputs of a classifier, or of speakers that an encoder is trained on.
        size: Side of the square input, in pixels.
        mean: Subtracted from each channel of an image in [0, 1].
        std: Divides each channel after that.
        crop: Share of a resized photo's shorter side that the centre crop keeps.
        interpolation: The filter that resizes photos.
        width: For an input that is not square. `size` is then its height.
        crop_mode: As in timm. By default center.
        channels: 1 for a class of your own that takes greyscale.
        settings: The arguments of your own class, by name.
    """

    name: str
    classes: int = 10
    size: int = 32
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop: float = 1.0
    interpolation: str = "bilinear"
    width: int | None = None
    crop_mode: Literal["center", "squash", "border"] | None = None
    channels: int | None = None
    settings: dict[str, Any] | None = None

    @property
    def is_own(self) -> bool:
        return ":" in self.name


class Network(nn.Module):
    """Takes images in [0, 1], which it normalises itself, or clips in [-1, 1]."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, body: nn.Module | None = None) -> None:
        super().__init__()
        self.body = build(architecture) if body is None else body
        self.class_names: list[str] | None = None
        self.recipe: dict[str, Any] = {}  # the settings of the run that trained it
        self.trained_on: frozenset[str] = frozenset()  # fingerprints of a user's own files
        self.calibration: Calibration | None = None  # of a speaker encoder
        self.set_preprocessing(architecture)

    def set_preprocessing(self, architecture: Architecture) -> None:
        channels = architecture.channels or 3
        require(channels == 3 or architecture.is_own, f"{architecture.name} takes 3 channels, not {channels}")
        fits = {len(architecture.mean), len(architecture.std)} <= {1, channels} and all(architecture.std)
        require(
            fits, f"architecture.mean and std need one value, or one for each of {channels} channels, and no std of 0"
        )
        size = (architecture.size, architecture.width) if architecture.width else architecture.size
        mode = architecture.crop_mode or "center"
        fill = architecture.mean if mode == "border" else Images.fill
        images = Images(size, architecture.crop, architecture.interpolation, channels, mode, fill)
        self.architecture = architecture
        self.domain: Domain = getattr(self.body, "domain", images)
        # A user's forward may call view, which fails on channels last.
        self.layout = torch.contiguous_format if architecture.is_own else torch.channels_last
        self.register_buffer("mean", torch.tensor(architecture.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(architecture.std).view(-1, 1, 1), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.body(self.normalise(inputs) if isinstance(self.domain, Images) else inputs)
        return getattr(outputs, "logits", outputs)

    def normalise(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=self.layout)


def trained_on(model: Any) -> frozenset[str]:
    """The fingerprints of the files that any network inside a model was trained on."""
    parts = model.modules() if isinstance(model, nn.Module) else ()
    return frozenset[str]().union(*(part.trained_on for part in parts if isinstance(part, Network)))


def _timm(architecture: Architecture) -> nn.Module:
    import timm

    name = architecture.name.removeprefix("timm/")
    require(timm.is_model(name), f"timm has no model named {name!r}")
    body: nn.Module = timm.create_model(name, num_classes=architecture.classes)
    return body


# Each N in a name is a number, which is passed to the builder.
_BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "resnetN": lambda spec, depth: ResNet(spec.classes, depth),
    "resnetN-projection": lambda spec, depth: ResNet(spec.classes, depth, projection=True),
    "vgg16": lambda spec: vgg16(spec.classes),
    "wrnN-N": lambda spec, depth, factor: wide_resnet(spec.classes, depth, factor),
    "resnext29-NxN": lambda spec, groups, width: resnext29(spec.classes, groups, width),
    "unetN": lambda spec, width: UNet(width),
    "ddpmN": lambda spec, width: diffusion_unet(spec.size, width),
    "ddpm-cifar10": lambda spec: published_ddpm(),
    "similarity-encoder": lambda spec: similarity_encoder(spec.size),
    "gwadN": lambda spec, width: HistogramClassifier(spec.classes, width),
    "ecapaN": lambda spec, width: SpeakerEncoder("ecapa", width),
    "xvectorN": lambda spec, width: SpeakerEncoder("xvector", width),
}


def build(architecture: Architecture) -> nn.Module:
    if architecture.is_own:
        return own_module(architecture.name, architecture.settings)
    require(
        architecture.settings is None, f"architecture.settings are for a class of your own, not {architecture.name}"
    )
    if re.fullmatch(r"timm/[\w.-]+", architecture.name):
        return _timm(architecture)
    for pattern, builder in _BUILDERS.items():
        if match := re.fullmatch(pattern.replace("N", r"(\d{1,4})"), architecture.name):
            return builder(architecture, *map(int, match.groups()))
    names = ", ".join([*_BUILDERS, "timm/NAME", "package.module:name"])
    raise UsageError(f"unknown architecture {architecture.name!r}: choose from {names}")
