"""From a name, or from a class and its checkpoint, to a target."""

from pathlib import Path
from typing import Any

from cert_lightning.core.errors import require
from cert_lightning.models import loading
from cert_lightning.models.network import Architecture
from cert_lightning.models.own import own_module
from cert_lightning.models.preprocessed import Preprocessed
from cert_lightning.models.weights import load_into
from cert_lightning.targets.base import Target
from cert_lightning.targets.exported import ONNX
from cert_lightning.targets.local import Module, as_target


class Checkpoint(Module):
    """Any importable class, a LightningModule too, with weights from a file. Reading the file runs no code.

    Args:
        model: package.module:name, of a class or of a function that makes the model.
        weights: A state dict or a checkpoint that holds one.
        settings: The arguments of `model`, by name.
        mean: Subtracted from each channel, if the model does not normalise.
        std: Divides each channel after that.
    """

    def __init__(
        self,
        model: str,
        weights: str | Path | None = None,
        settings: dict[str, Any] | None = None,
        mean: tuple[float, ...] = (0.0,),
        std: tuple[float, ...] = (1.0,),
        **kwargs: Any,
    ) -> None:
        network = own_module(model, settings)
        if weights is not None:
            load_into(network, Path(weights).expanduser())
        super().__init__(
            Preprocessed(network, mean, std, name=model, domain=getattr(network, "domain", None)), **kwargs
        )


def load(source: str | Path, architecture: Architecture | str | None = None) -> Any:
    """A model in eval mode that takes images in [0, 1], or clips in [-1, 1].

    Args:
        source: A shipped name; a weights or ONNX file; a transformers or SpeechBrain folder or hub name;
            timm/NAME; or torchvision/NAME.
        architecture: Needed only for a plain state dict from elsewhere.
    """
    return ONNX(source) if _is_onnx(source) else loading.load_any(source, architecture)


def named_target(
    source: str | Target, architecture: Architecture | str | None = None, enlarge_from: int | None = None
) -> Target:
    """The target that a command's settings name."""
    if isinstance(source, Target) or _is_onnx(source):
        require(architecture is None and enlarge_from is None, "this target takes no architecture or enlarge_from")
        return source if isinstance(source, Target) else ONNX(source)
    return as_target(loading.resolve(source, architecture, enlarge_from))


def _is_onnx(source: str | Path) -> bool:
    return Path(source).suffix.lower() == ".onnx"
