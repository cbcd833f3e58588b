"""A user's own images or clips. An input's id is its path inside the folder."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from cert_lightning.core.errors import UsageError, require
from cert_lightning.data.base import Data, Example
from cert_lightning.data.images import ImageData
from cert_lightning.data.speech import AudioData
from cert_lightning.data.tables import read_table
from cert_lightning.domains.base import Domain
from cert_lightning.models.class_names import imagenet_indices, imagenet_names


class Folder(Data):
    """The files under ROOT: labelled by a CSV file, by the folders they are in, or not at all.

    Args:
        labels: A CSV file with the columns path and label. By default ROOT/labels.csv, if it exists.
        classes: The class names, in the order of the model's outputs.
        unlabelled: Ignore folders and files of labels, and attack the model's own predictions.
    """

    def __init__(
        self,
        labels: str | None = None,
        classes: list[str] | None = None,
        unlabelled: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.labels, self.classes, self.unlabelled = labels, classes, unlabelled
        self.model_classes: list[str] = []

    def examples(self, train: bool) -> list[Example]:
        require(not train, f"an {type(self).__name__} has no training split")
        names = {} if self.unlabelled else self._label_names()
        if not names:
            return [Example(path, self.root / path, None) for path in self._paths()]
        indices = self._indices(set(names.values()))
        return [Example(path, self.root / path, indices[name]) for path, name in names.items()]

    def name_classes(self, names: Sequence[str]) -> None:
        self.model_classes = list(names)

    def class_names(self) -> list[str] | None:
        return self.classes

    def _paths(self) -> list[str]:
        return [file.relative_to(self.root).as_posix() for file in files_under(self.root, self.domain)]

    def _label_names(self) -> dict[str, str]:
        table = Path(self.labels or self.root / "labels.csv")
        if self.labels or table.exists():
            names = read_labels(table)
            for path in names:
                require((self.root / path).is_file(), f"{table} lists {path}, which is not in {self.root}")
            return names
        paths = self._paths()
        names = {path: path.partition("/")[0] for path in paths if "/" in path}
        loose = next((path for path in paths if path not in names), None)
        require(not (names and loose), f"{loose} is in no class folder: move it, or set data.unlabelled")
        return names

    def _indices(self, names: set[str]) -> dict[str, int]:
        """Names are never numbered by guess: one absent class would shift every label after it."""
        if self.classes is not None:
            indices = {name: index for index, name in enumerate(self.classes)}
        elif all(self.model_classes.count(name) == 1 for name in names):
            indices = {name: self.model_classes.index(name) for name in names}
        elif all(name.isdecimal() for name in names):
            indices = {name: int(name) for name in names}
        else:
            indices = imagenet_indices()
        unknown = sorted(names - indices.keys(), key=lambda name: (name.isdecimal(), name))
        if unknown:
            raise UsageError(
                f"which of the model's outputs is the label {unknown[0]!r}? "
                "List all class names in the model's order as data.classes, or set data.unlabelled"
            )
        return indices


class ImageFolder(Folder, ImageData):
    """The images under ROOT: labelled by a CSV file, by the folders they are in, or not at all."""


class AudioFolder(Folder, AudioData):
    """The clips under ROOT, for an audio classifier. They are labelled like an ImageFolder's images."""


class SamplePhotos(ImageData):
    """Four unlabelled photos that come with scikit-image."""

    def examples(self, train: bool) -> list[Example]:
        require(not train, "the sample photos have no training split")
        folder = Path(str(files("skimage"))) / "data"
        names = ["chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
        return [Example(Path(name).stem, folder / name, None) for name in names]

    def class_names(self) -> list[str]:
        return imagenet_names()


def files_under(folder: Path, domain: Domain) -> list[Path]:
    """Every file of the domain below a folder, links included, without hidden files and folders."""
    require(folder.is_dir(), f"the folder {folder} does not exist: set --data.root")
    found = sorted(_walk(folder, domain.readable))
    require(found, f"there are no {domain.name} files in {folder}")
    return found


def _walk(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = []
    for entry in folder.glob("[!.]*"):
        if entry.is_dir():
            found += _walk(entry, suffixes)
        elif entry.suffix.lower() in suffixes:
            found.append(entry)
    return found


def read_labels(table: Path) -> dict[str, str]:
    """The label of each path."""
    labels: dict[str, str] = {}
    for path, label in read_table(table, ["path", "label"]):
        require(labels.setdefault(path, label) == label, f"{table} gives {path} two labels")
    return labels
