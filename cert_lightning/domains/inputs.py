"""Inputs as Python users have them: a batch, a list, a Dataset or a DataLoader."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from cert_lightning.core.errors import UsageError, require
from cert_lightning.domains.audio import Audio
from cert_lightning.domains.base import Domain
from cert_lightning.domains.image import Images


class Inputs:
    """Each is converted and checked when it is read. An item may be a pair of an input and its label."""

    def __init__(self, given: Any, domain: Domain | None = None, what: str = "input") -> None:
        is_many = isinstance(given, Iterable) or hasattr(given, "__getitem__")
        require(is_many and not isinstance(given, str | Mapping), f"{what}s cannot be a {type(given).__name__}")
        if isinstance(given, DataLoader):
            given = [item for batch in given for item in _unbatched(batch)]
        self.items: Sequence[Any] = (
            given if hasattr(given, "__len__") and hasattr(given, "__getitem__") else list(given)
        )
        self.what = what
        self.domain = domain or _domain_of(self.split(0)[0] if len(self) else None)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Tensor:
        require(index < len(self), f"there are no {self.what}s")
        return self.domain.convert(self.split(index)[0])

    def split(self, index: int) -> tuple[Any, Any]:
        """An input as it was given, and its label if it has one."""
        item = self.items[index]
        is_pair = isinstance(item, tuple | list) and len(item) in (1, 2) and _is_input(item[0])
        return (item[0], item[1] if len(item) == 2 else None) if is_pair else (item, None)

    def check(self, names: Iterable[object] | None = None, strict: bool = True) -> list[Any]:
        """Refuse any that does not belong to the domain, and return the labels that came with them."""
        labels = []
        for index, name in enumerate(names or range(len(self))):
            given, label = self.split(index)
            try:
                if strict:
                    self.domain.check(self.domain.convert(given))
            except UsageError as error:
                raise UsageError(f"{self.what} {name}: {error}") from None
            labels.append(label)
        return labels


def _unbatched(batch: Any) -> Iterable[Any]:
    require(not isinstance(batch, Mapping), "a DataLoader must give inputs, or pairs of inputs and labels, not dicts")
    return zip(*batch[:2], strict=True) if isinstance(batch, tuple | list) else batch


def _is_input(value: Any) -> bool:
    return isinstance(value, Image.Image | Path | str) or getattr(value, "ndim", 0) > 0


def _domain_of(given: Any) -> Domain:
    """A one-dimensional input is a signal, and anything else is checked as an image."""
    if isinstance(given, str | Path):
        return Audio() if Path(given).suffix.lower() in Audio.readable else Images()
    return Audio() if getattr(given, "ndim", 0) == 1 else Images()
