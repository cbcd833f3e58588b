"""Objects that can say how they were made, so that a later run recognises them."""

import inspect
from typing import Any, Self


class Configured:
    """Remembers its constructor's arguments. What an instance learns or counts later is no part of its identity."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        instance = super().__new__(cls)
        object.__setattr__(instance, "_made_with", (arguments, keywords))
        return instance

    def arguments(self) -> dict[str, Any]:
        """By name, with the defaults. An attribute that holds a plain value under an argument's name overrides it."""
        if type(self).__init__ is object.__init__:
            return {}
        arguments, keywords = self._made_with
        bound = inspect.signature(type(self).__init__).bind(self, *arguments, **keywords)
        bound.apply_defaults()
        _, *named = bound.arguments.items()
        return {name: now if _is_plain(now := getattr(self, name, given)) else given for name, given in named}


def agree(stored: Any, current: Any) -> bool:
    """Whether two identities can be of one thing. Earlier formats have no hash of the code."""
    if isinstance(stored, dict) and isinstance(current, dict):
        unknown = {key for key in current if key.endswith(("code", "version")) and key not in stored}
        return all(agree(stored.get(key), current.get(key)) for key in (stored.keys() | current.keys()) - unknown)
    return bool(stored == current)


def _is_plain(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)
