"""Image classifiers from torchvision and transformers, each with its own preprocessing and class names."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cert_lightning.core.errors import optional_import, require
from cert_lightning.domains.image import Images
from cert_lightning.models.preprocessed import Preprocessed

WEIGHTS_SUFFIXES = (".bin", ".ckpt", ".onnx", ".pt", ".pt2", ".pth", ".safetensors", ".tar", ".th")


def names_transformers(source: str) -> bool:
    """A folder in its layout, or OWNER/NAME. A mistyped path is never sent to the hub."""
    path = Path(source).expanduser()
    if path.exists():
        return (path / "config.json").is_file()
    return (
        bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))
        and not path.parent.exists()
        and path.suffix not in WEIGHTS_SUFFIXES
    )


def from_torchvision(source: str) -> Preprocessed:
    """torchvision/NAME, or torchvision/NAME.WEIGHTS."""
    from torchvision import models

    name, _, version = source.removeprefix("torchvision/").partition(".")
    require(name in models.list_models(models), f"torchvision has no classifier named {name!r}")
    choices = models.get_model_weights(name).__members__
    require((version := version.upper() or "DEFAULT") in choices, f"{name} has the weights {', '.join(choices)}")
    weights = choices[version]
    steps = weights.transforms()
    size, resized = steps.crop_size[0], steps.resize_size[0]
    domain = Images(size, size / (resized + 1e-6), steps.interpolation.value, channels=3)  # so it rounds down to that
    network = models.get_model(name, weights=weights)
    return Preprocessed(
        network, steps.mean, steps.std, name=source, domain=domain, class_names=weights.meta["categories"]
    )


def from_transformers(source: str) -> Preprocessed:
    """No code from the hub or the folder is run."""
    transformers, source = optional_import("transformers", "transformers"), str(Path(source).expanduser())
    network, loading = transformers.AutoModelForImageClassification.from_pretrained(
        source, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    missing = [key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked")]
    require(
        not missing, f"{source} is not a trained classifier: it has no weights for {', '.join(sorted(missing)[:2])}"
    )
    processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    domain = ProcessedImages.of(processor)
    names = [network.config.id2label[index] for index in range(network.config.num_labels)]
    return Preprocessed(network, domain.mean, domain.std, name=source, domain=domain, class_names=names, bgr=domain.bgr)


@dataclass(frozen=True)
class ProcessedImages(Images):
    """Resizes as an image processor does, by running it and undoing its normalisation."""

    processor: Any = field(default=None, repr=False)
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False

    @classmethod
    def of(cls, processor: Any) -> "ProcessedImages":
        """Processors have many ways to state their normalisation, so it is read off three plain images."""
        black, white, red = (
            _process(processor, Image.new("RGB", (640, 480), name)) for name in ("black", "white", "red")
        )
        _, height, width = black.shape
        black, white, red = (each[:, height // 2, width // 2].double() for each in (black, white, red))
        std = 1 / (white - black)
        size, bgr = height if height == width else (height, width), bool(red[0] == black[0])
        return cls(
            size, channels=3, processor=processor, mean=tuple((-black * std).tolist()), std=tuple(std.tolist()), bgr=bgr
        )

    def resize(self, image: Image.Image) -> Image.Image:
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        values = _process(self.processor, image) * std + mean
        pixels = (values.flip(0) if self.bgr else values).mul(255).round().clamp(0, 255).byte()
        return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def _process(processor: Any, image: Image.Image) -> Tensor:
    values: Tensor = processor(image, return_tensors="pt")["pixel_values"][0]
    return values
