"""Safetensors files with versioned JSON metadata. Reading one never runs code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.files import check_format, write_atomically

if TYPE_CHECKING:
    from torch import Tensor


FORMATS = {"answers": 1, "certificate": 4, "probe": 2, "record": 4}  # docs/formats.md says what each version added


def write(path: Path, kind: str, fields: dict[str, Any], tensors: dict[str, "Tensor"]) -> None:
    arrays = {name: tensor.contiguous().numpy(force=True) for name, tensor in tensors.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {kind: json.dumps({"format": FORMATS[kind], **fields})}))


def holds(path: Path, kind: str) -> bool:
    with suppress(safetensors.SafetensorError, OSError), safetensors.safe_open(path, "np") as file:
        return kind in (file.metadata() or {})
    return False


@contextmanager
def read(path: Path, kind: str, framework: str = "pt") -> Iterator[tuple[dict[str, Any], Any]]:
    """The fields and the open file. Whatever the caller then finds wrong with them is reported as damage."""
    require(path.is_file(), f"there is no {kind} at {path}")
    try:
        with safetensors.safe_open(path, framework) as file:
            require(kind in (file.metadata() or {}), f"{path} is not a {kind}")
            fields = json.loads(file.metadata()[kind])
            check_format(fields.pop("format"), FORMATS[kind], path)
            yield fields, file
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, json.JSONDecodeError) as error:
        is_result = kind in ("record", "certificate")
        remedy = ". To attack that input again, delete its record and resume the run" * is_result
        raise UsageError(f"{path} is not a readable {kind}: {first_line(error)}{remedy}") from error
