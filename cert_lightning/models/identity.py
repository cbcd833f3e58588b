"""Which model this is, and where it lives."""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn

from cert_lightning.core.configured import Configured
from cert_lightning.core.streams import digest

Model = Callable[[Tensor], Any]
LIBRARIES = ("cert_lightning", "diffusers", "speechbrain", "timm", "torch", "torchaudio", "torchvision", "transformers")
PLUMBING = ("abc", "builtins", "lightning", "lightning_fabric", "pytorch_lightning", "typing")


class Wrapper(nn.Module):
    """A model around another. Its identity is the inner one's, with its own settings."""

    def __init__(self, inner: Model) -> None:
        super().__init__()
        self.inner = inner

    def settings(self) -> dict[str, Any]:
        return {}


def identify(model: Any) -> dict[str, Any]:
    """A name, and hashes of the weights and of the layers' code. A hash is None where there is nothing to see."""
    if isinstance(model, Wrapper):
        return identify(model.inner) | model.settings()
    architecture = getattr(getattr(model, "architecture", None), "name", None)
    name = architecture or getattr(model, "__name__", type(model).__name__)
    state = _state(model)
    identity = {"name": str(name), "weights": digest(*(state[key] for key in sorted(state))) if state else None}
    if isinstance(model, nn.Module) and (package_of(model) != "cert_lightning" or ":" in (architecture or "")):
        identity["code"] = code_digest(model.modules())
    return identity


def describe(value: Any) -> Any:
    """A setting as plain data, in the form that a config gives it. It never holds an address."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, Configured) or is_dataclass(value):
        arguments = value.arguments() if isinstance(value, Configured) else _fields(value)
        return {"class_path": _class_path(type(value)), "init_args": describe(arguments)}
    if hasattr(value, "__array__"):
        return describe(value.item()) if value.ndim == 0 else digest(torch.as_tensor(value))
    return identify(value) if callable(value) or " at 0x" in repr(value) else str(value)


def code_digest(objects: Iterable[Any]) -> str:
    """A hash of these objects' types, and of the source of those that come from no library."""
    state = hashlib.sha256()
    for each in objects:
        traced = isinstance(each, torch.jit.ScriptModule | torch.fx.GraphModule)
        own = [kind for kind in type(each).__mro__ if kind.__module__.partition(".")[0] not in LIBRARIES + PLUMBING]
        state.update(repr([type(each).__name__, *map(_source, own), traced and getattr(each, "code", "")]).encode())
    return state.hexdigest()


def package_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def device_of(model: Any) -> torch.device:
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def _class_path(kind: type) -> str:
    """The shortest, which for our own classes is the public one."""
    packages = accumulate(kind.__module__.split("."), "{}.{}".format)
    homes = (name for name in packages if getattr(sys.modules.get(name), kind.__name__, None) is kind)
    return f"{next(homes, kind.__module__)}.{kind.__name__}"


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.init}


def _source(kind: type) -> str:
    """Without comments and layout. A class from a notebook has no file, and gives its bytecode."""
    try:
        return ast.dump(ast.parse(textwrap.dedent(inspect.getsource(kind))))
    except (OSError, SyntaxError, TypeError):
        codes = [method.__code__ for method in vars(kind).values() if inspect.isfunction(method)]
        constants = [[value for value in code.co_consts if not inspect.iscode(value)] for code in codes]
        return repr([[code.co_code, code.co_names] for code in codes] + constants)


def _state(model: Any) -> dict[str, Tensor]:
    if not isinstance(model, nn.Module):
        return {}
    tensors = dict(chain(model.named_parameters(), model.named_buffers()))
    packed = {f"{name} {index}": part for name, value in model.state_dict().items() for index, part in _packed(value)}
    return {name: tensor for name, tensor in (tensors | packed).items() if not name.endswith("num_batches_tracked")}


def _packed(value: Any) -> Iterator[tuple[int, Tensor]]:
    """Quantised weights, which are neither parameters nor buffers."""
    for index, part in enumerate(value if isinstance(value, tuple) else [value]):
        if isinstance(part, Tensor) and (part.is_quantized or isinstance(value, tuple)):
            yield index, part.dequantize() if part.is_quantized else part
