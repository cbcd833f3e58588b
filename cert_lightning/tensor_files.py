"""Safetensors files with versioned JSON metadata. Reading one never runs code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cert_lightning.errors import UsageError, first_line, require
from cert_lightning.files import check_format, write_atomically


def write(path: Path, kind: str, version: int, fields: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, {kind: json.dumps({"format": version, **fields})}))


@contextmanager
def read(path: Path, kind: str, version: int) -> Iterator[tuple[dict[str, Any], Any]]:
    """The fields and the open file. Whatever the caller then finds wrong with them is reported as damage."""
    require(path.is_file(), f"there is no {kind} at {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            require(kind in (file.metadata() or {}), f"{path} is not a {kind}")
            fields = json.loads(file.metadata()[kind])
            check_format(fields.pop("format"), version, path)
            yield fields, file
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} is not a readable {kind}: {first_line(error)}") from error
