"""From records to figures. The torchmetrics classes are imported on first use, so that `report` needs no torch."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if not name[0].isupper():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.classes"), name)
