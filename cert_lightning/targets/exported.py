"""Models from files that hold their own graph: ONNX, and torch.export."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cert_lightning.core.errors import UsageError, first_line, optional_import, require
from cert_lightning.domains.audio import Audio
from cert_lightning.domains.base import Domain
from cert_lightning.domains.image import Images
from cert_lightning.domains.media import SAMPLE_RATE
from cert_lightning.models.preprocessed import Preprocessed
from cert_lightning.targets.base import Target
from cert_lightning.targets.local import Module
from cert_lightning.targets.outputs import Output, unwrapped
from cert_lightning.targets.tensor_format import TensorFormat

DTYPES: dict[str, Any] = {"float": "float32", "float16": "float16", "double": "float64", "uint8": "uint8"}


class ONNX(Target):
    """An ONNX file, run by onnxruntime on the CPU. The file gives the batch, the size, the layout and the type.

    Args:
        path: Of the file.
        tensor: The model's normalisation, if it is not in the file.
        domain: Such as Images(size=224, crop=0.875), if the file states no size or photos must be cropped.
        classes: The class names, in the order of the outputs.
        output_name: By default the first output.
        output: By default the first checks find what it is.
    """

    def __init__(
        self,
        path: str | Path,
        tensor: TensorFormat | None = None,
        domain: Domain | None = None,
        classes: Sequence[str] | None = None,
        output_name: str | None = None,
        output: Output | None = None,
    ) -> None:
        runtime, self.path = optional_import("onnxruntime", "onnx"), Path(path).expanduser()
        require(self.path.is_file(), f"{path} is not a file")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        try:
            self.session = runtime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        except Exception as error:  # each kind of damage has its own type
            raise UsageError(f"{path} is not an ONNX model that can be run: {first_line(error)}") from error
        self.input, *others = self.session.get_inputs()
        names, kind = [each.name for each in self.session.get_outputs()], self.input.type[len("tensor(") : -1]
        require(not others and kind in DTYPES, f"{path} must take one tensor of floats or bytes")
        require(output_name in (None, *names), f"{path} has the outputs {', '.join(names)}, not {output_name}")
        self.largest_batch, *shape = (side if isinstance(side, int) and side > 0 else None for side in self.input.shape)
        given = tensor or TensorFormat()
        channels_last = len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in (1, 3)
        self.tensor = replace(given, layout=given.layout or ("nhwc" if channels_last else "nchw"), dtype=DTYPES[kind])
        self.domain = domain or _domain_for([*shape[-1:], *shape[:-1]] if self.tensor.layout == "nhwc" else shape)
        self.classes, self.output, self.output_name = classes, output, output_name or names[0]
        self.rounded = kind == "uint8"

    def __call__(self, batch: Tensor) -> Tensor:
        return torch.cat([self.predict(part) for part in batch.split(self.largest_batch or len(batch))])

    def predict(self, batch: Tensor) -> Tensor:
        def run(rows: Tensor) -> Tensor:
            return torch.as_tensor(self.session.run([self.output_name], {self.input.name: self.tensor(rows)})[0])

        return _padded(run, batch, self.largest_batch)

    def identity(self) -> dict[str, Any]:
        state = hashlib.sha256()
        for path in filter(Path.is_file, [self.path, *(Path(f"{self.path}{end}") for end in (".data", "_data"))]):
            with path.open("rb") as file:
                state.update(hashlib.file_digest(file, "sha256").digest())
        reading = repr([asdict(self.tensor), self.output_name])
        return {"name": self.path.name, "weights": state.hexdigest(), "reading": reading}


class Exported(Module):
    """A file from torch.export.save. It is a program: loading it can run any code, so name only one that you trust.

    Args:
        path: Of the file.
        mean: Subtracted from each channel, if the program does not normalise.
        std: Divides each channel after that.
    """

    def __init__(
        self, path: str | Path, mean: tuple[float, ...] = (0.0,), std: tuple[float, ...] = (1.0,), **kwargs: Any
    ) -> None:
        require((path := Path(path).expanduser()).is_file(), f"{path} is not a file")
        try:
            program = torch.export.load(path)
        except Exception as error:  # each kind of damage has its own type
            raise UsageError(f"{path} is not a file from torch.export.save: {first_line(error)}") from error
        names = program.graph_signature.user_inputs
        require(len(names) == 1, f"{path} must take one tensor, not {len(names)}")
        example = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"]
        batch, *shape = (side if isinstance(side, int) else None for side in example.shape)
        network = _FixedBatch(program.module(), batch, mean, std, name=path.name)
        super().__init__(network, **kwargs)
        self.domain, self.largest_batch = self.domain or _domain_for(shape), batch or self.largest_batch


class _FixedBatch(Preprocessed):
    def __init__(self, inner: nn.Module, rows: int | None, *arguments: Any, **keywords: Any) -> None:
        super().__init__(inner, *arguments, **keywords)
        self.rows = rows

    def forward(self, inputs: Tensor) -> Tensor:
        run = super().forward
        return _padded(lambda rows: unwrapped(run(rows)), inputs, self.rows)


def _padded(run: Callable[[Tensor], Tensor], batch: Tensor, rows: int | None) -> Tensor:
    """A model of a fixed batch size gets rows of zeros after the real ones."""
    if rows in (None, len(batch)):
        return run(batch)
    return run(F.pad(batch, [0, 0] * (batch.ndim - 1) + [0, (rows or 0) - len(batch)]))[: len(batch)]


def _domain_for(shape: list[int | None]) -> Domain:
    """From one input's shape, channels first, with None for a side that may vary."""
    if len(shape) == 1:
        return Audio(shape[0] and shape[0] / SAMPLE_RATE)
    require(len(shape) == 3 and shape[0] in (None, 1, 3), f"an input of shape {shape} is neither an image nor a signal")
    channels, height, width = shape
    return Images(None if not (height and width) else height if height == width else (height, width), channels=channels)
