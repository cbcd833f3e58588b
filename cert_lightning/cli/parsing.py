"""What all commands' parsers share: `8/255` as a number, bundled configs, and errors of one line."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jsonargparse
import yaml

from cert_lightning.core.errors import UsageError
from cert_lightning.core.files import find_config

_LEVELS = re.compile(r"(\d+(?:\.\d+)?) ?/ ?255")
_CHATTER = (
    "Does not validate against any",
    "Errors:",
    "Expected a <class 'NoneType'>",
    "Expected a path but",
    "Given value",
    "Problem with given class_path",
    "Subtypes:",
)


def parser_options(command: str) -> dict[str, Any]:
    load_yaml = jsonargparse.get_loader("yaml")
    jsonargparse.set_loader("levels", lambda text: _with_numbers(load_yaml(text)), exceptions=(yaml.YAMLError,))
    return {"prog": f"cert-lightning {command}", "parser_mode": "levels", "exit_on_error": False}


def expand(arguments: list[str]) -> list[str]:
    """Write N/255 as a number, and find a config that ships with the package from any folder."""

    def expanded(argument: str) -> str:
        flag, equals, value = argument.rpartition("=")
        return f"{flag}{equals}{_with_numbers(find_config(value))}"

    return [expanded(argument) for argument in arguments]


def config_stem(options: Any) -> str:
    """The name of the first config that is a file."""
    return next((Path(file.absolute).stem for file in options.config or [] if file), "run")


@contextmanager
def one_line_errors(*others: type[Exception]) -> Iterator[None]:
    """Undo the parser's wrapping of our own errors, and shorten its messages."""
    mistakes: tuple[type[Exception], ...] = (argparse.ArgumentError, ValueError, *others)
    try:
        yield
    except mistakes as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UsageError):
            cause = cause.__cause__ or cause.__context__
        raise cause or UsageError(_shorten(str(error))) from None


def _shorten(message: str) -> str:
    """Join the keys that lead to the fault, and drop the lines about types that the value was never meant to be."""
    lines = (line.strip(" -") for line in message.splitlines())
    text = " ".join(dict.fromkeys(line for line in lines if line and not line.startswith(_CHATTER)))
    return re.sub(r'Parser key "(.*?)":', r"\1:", text.replace('": Parser key "', "."))


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_numbers(item) for item in value]
    if isinstance(value, str) and (match := _LEVELS.fullmatch(value)):
        return float(match[1]) / 255
    return value
