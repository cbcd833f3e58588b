"""What is sent to a service, and how its JSON is read."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains import media
from cert_lightning.targets.outputs import TopK
from cert_lightning.targets.tensor_format import TensorFormat

Send = Literal["body", "multipart", "base64", "tensors"]
File = Literal["png", "jpeg", "wav"]
FILES = {"png": (media.png, "image/png"), "jpeg": (media.jpeg, "image/jpeg"), "wav": (media.wav, "audio/wav")}
DATATYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "uint8": "UINT8"}
LABEL_KEYS, SCORE_KEYS = ("label", "class", "name", "prediction"), ("score", "probability", "confidence")
ANSWER_KEYS = ("logits", "scores", "probabilities", "predictions", *LABEL_KEYS)


@dataclass(frozen=True)
class Request:
    send: Send
    file: File | None
    field: str | None
    extra: dict[str, Any]
    tensor: TensorFormat

    def __post_init__(self) -> None:
        require(self.send in get_args(Send), f"send must be one of {', '.join(get_args(Send))}")
        require(self.file in (None, *FILES), f"file must be one of {', '.join(FILES)}")

    def arguments(self, batch: Tensor) -> dict[str, Any]:
        """For httpx."""
        if self.send == "tensors":
            array = self.tensor(batch)
            described = {"name": self.field or "input", "shape": array.shape, "datatype": DATATYPES[array.dtype.name]}
            return {"json": self.extra | {"inputs": [described | {"data": array.ravel().tolist()}]}}
        values = batch[0].numpy()
        kind = self.file or ("wav" if media.is_sound(values) else "png")
        require((kind == "wav") == media.is_sound(values), f"these inputs cannot be sent as {kind}")
        encode, content_type = FILES[kind]
        if self.send == "multipart":
            return {
                "files": {self.field or "file": (f"input.{kind}", encode(values), content_type)},
                "data": self.extra,
            }
        if self.send == "base64":
            return {"json": self.extra | {self.field or "file": base64.b64encode(encode(values)).decode()}}
        require(not self.extra, "a file that is the whole body leaves no room for extra fields")
        return {"content": encode(values), "headers": {"Content-Type": content_type}}


def output_tensor(reply: Any, name: str | None) -> Any:
    """One of the outputs in a reply of the Open Inference Protocol, by default the first."""
    try:
        output = next(each for each in reply["outputs"] if name in (None, each["name"]))
        values = np.array(output["data"], str if output["datatype"] == "BYTES" else float).reshape(output["shape"])
    except (KeyError, StopIteration, TypeError, ValueError):
        raise UsageError(f"the reply has no output tensor {name or ''}: {_sketch(reply)}") from None
    return values.ravel().tolist() if output["datatype"] == "BYTES" else values


def answer_in(reply: Any, path: str | None, classes: Sequence[str] | None) -> list[Any] | Tensor | TopK | None:
    """One input's label or scores as a batch of one, or None if the reply is empty."""
    for key in path.split(".") if path else []:
        try:
            reply = reply[int(key) if isinstance(reply, list) else key]
        except (LookupError, TypeError, ValueError):
            raise UsageError(f"the reply has nothing at {key!r}, of the path {path}: {_sketch(reply)}") from None
    return _read(reply.tolist() if hasattr(reply, "tolist") else reply, classes)


def blank(answer: Tensor | TopK, classes: Sequence[str] | None) -> Tensor:
    """No answer, as wide as this one."""
    return torch.full((1, len(classes or ()) if isinstance(answer, TopK) else answer.shape[1]), math.nan)


def _read(value: Any, classes: Sequence[str] | None) -> list[Any] | Tensor | TopK | None:
    if value in (None, [], {}):
        return None
    if isinstance(value, str | int | float):
        return [_index(value, classes) if isinstance(value, str) else value]
    if isinstance(value, dict):
        could_be_scores = (
            len(value) > 1 and all(map(_is_number, value.values())) and value.keys().isdisjoint(ANSWER_KEYS)
        )
        if could_be_scores or value.keys() <= set(classes or ()):
            return _named_scores(list(value.items()), classes)
        key = next((key for key in ANSWER_KEYS if key in value), next(iter(value)))
        require(key in ANSWER_KEYS or len(value) == 1, f"name the path to the answer in the reply: {_sketch(value)}")
        return _read(value[key], classes)
    require(isinstance(value, list), f"the reply holds no label or scores: {_sketch(value)}")
    if all(map(_is_number, value)):
        return torch.tensor([value], dtype=torch.float32)
    pairs = [(_first(each, LABEL_KEYS), _first(each, SCORE_KEYS)) for each in value]
    if all(label is not None and _is_number(score) for label, score in pairs):
        return _named_scores(pairs, classes)
    require(len(value) == 1 or all(isinstance(each, str) for each in value), f"cannot read the reply: {_sketch(value)}")
    return _read(value[0], classes)


def _named_scores(pairs: list[tuple[Any, Any]], classes: Sequence[str] | None) -> TopK:
    require(all(_is_number(score) for _, score in pairs), f"the reply's scores are not numbers: {_sketch(pairs)}")
    indices = [_index(str(label), classes) for label, _ in pairs]
    return TopK(torch.tensor([[float(score) for _, score in pairs]]), torch.tensor([indices]))


def _index(name: str, classes: Sequence[str] | None) -> int:
    if classes and name in classes:
        return classes.index(name)
    is_number = name.isdecimal() and len(name) < 10 and int(name) < len(classes or range(10**9))
    require(is_number, f"the service answers {name[:80]!r}, which is not among the target's classes")
    return int(name)


def _first(value: Any, keys: Sequence[str]) -> Any:
    return next((value[key] for key in keys if key in value), None) if isinstance(value, dict) else None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _sketch(value: Any) -> str:
    return repr(value)[:150]
