"""A user's own code, named as package.module:name."""

import copy
import importlib
import re
from functools import reduce
from pathlib import Path
from typing import Any

from torch import nn

from cert_lightning.core.errors import UsageError, first_line, require


def names_code(source: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", source)) and not Path(source).exists()


def imported(source: str) -> Any:
    module, _, attributes = source.partition(":")
    require(attributes, f"name the code as package.module:name, not {source}")
    try:
        return reduce(getattr, attributes.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot import {source}: {first_line(error)}") from error


def own_module(source: str, settings: dict[str, Any] | None) -> nn.Module:
    """From a class, a function that makes a module, or a module, which is copied."""
    found = imported(source)
    try:
        module = copy.deepcopy(found) if isinstance(found, nn.Module) else found(**settings or {})
    except TypeError as error:
        raise UsageError(f"cannot make {source} from these settings: {first_line(error)}") from error
    require(isinstance(module, nn.Module), f"{source} makes a {type(module).__name__}, not a torch module")
    return module
