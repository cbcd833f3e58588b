"""The errors that a user can fix, and the commands' exit statuses."""

import importlib
from collections.abc import Sequence
from enum import IntEnum
from typing import Any


class Exit(IntEnum):
    DONE = 0
    REFUTED = 1  # or below what was required
    MISTAKE = 2
    INCOMPLETE = 3  # or inconclusive


class UsageError(ValueError):
    """A bad setting, file or input. The message is one line and names the cause."""


class FolderInUseError(UsageError):
    """Another process holds a run folder."""


class IncompleteError(UsageError):
    """The run had to stop. What it finished is kept."""

    records: Sequence[Any] = ()  # those that `cl.evaluate` had finished


class UnfitModelError(UsageError):
    """The model cannot be audited as it is, whatever the input."""


class AuditWarning(UserWarning):
    """A setting that will work, but poorly."""


def require(condition: object, message: str, kind: type[UsageError] = UsageError) -> None:
    if not condition:
        raise kind(message)


def optional_import(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(
            f"this needs {module}: pip install {module}, or install cert_lightning's {extra} extra"
        ) from None


def first_line(error: BaseException) -> str:
    """An exception as one line of text; other libraries' errors keep their type's name."""
    text = str(error).strip().partition("\n")[0]
    return text if isinstance(error, UsageError) else f"{type(error).__name__}: {text}"
