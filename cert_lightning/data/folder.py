"""A user's own images or clips. An input's id is its path inside the folder."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from importlib.resources import files
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

from cert_lightning.core.errors import UsageError, require
from cert_lightning.data.base import Data, Example
from cert_lightning.data.images import ImageData
from cert_lightning.data.layout import Entry, read_layout
from cert_lightning.data.speech import AudioData
from cert_lightning.data.splits import TEST_SHARE, fingerprints, hold_out, require_readable
from cert_lightning.domains.pictures import open_image
from cert_lightning.models.class_names import imagenet_indices, imagenet_names


class Folder(Data):
    """The files under ROOT: labelled by a CSV file, by the folders they are in, or not at all.

    Args:
        root: The folder that holds the files, or train/ with val/ or test/.
        labels: A CSV file with the columns path and label, and perhaps split. By default ROOT/labels.csv, if it exists.
        classes: The class names, in the order of the model's outputs.
        unlabelled: Ignore folders and files of labels, and attack the model's own predictions.
        test_share: Share of each class that fit holds out, if ROOT has no test split. By default 0.2.
        split: What attack and test take. By default ROOT's test split, or else all, less what the model was trained on.
    """

    def __init__(
        self,
        root: str | None = None,
        *,
        labels: str | None = None,
        classes: list[str] | None = None,
        unlabelled: bool = False,
        test_share: float | None = None,
        split: Literal["held-out", "all"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, **kwargs)
        for name, count in Counter(classes or ()).items():
            require(count == 1, f"data.classes lists {name!r} {count} times")
        require(test_share is None or 0 < test_share < 1, f"data.test_share must lie between 0 and 1, not {test_share}")
        self.labels, self.classes, self.unlabelled = labels, classes, unlabelled
        self.test_share, self.split = test_share or TEST_SHARE, split

    def examples(self, train: bool) -> list[Example]:
        if train:
            return self._numbered(self._parts["train"] + self._parts["val"])
        if self.split == "all":
            return self._numbered(self._entries)
        has_test_split = self.split or any(entry.split in ("val", "test") for entry in self._entries)
        return self._unseen(self._numbered(self._parts["test"] if has_test_split else self._entries))

    def class_names(self) -> list[str] | None:
        return self.classes

    def own_classes(self, known: Sequence[str] = ()) -> list[str] | None:
        if self.classes:
            return self.classes
        found = sorted(self._label_names, key=lambda name: (int(name) if name.isdecimal() else -1, name))
        if sorted(known) == sorted(found):
            return list(known) or None
        spellings: dict[str, str] = {}
        for name in found:
            first = spellings.setdefault(normalize("NFKC", name).casefold().rstrip(".\0").lstrip("0"), name)
            require(
                first == name, f"are {first!r} and {name!r} one class? Spell them alike, or list both in data.classes"
            )
        return found or None

    @cached_property
    def _entries(self) -> list[Entry]:
        return read_layout(self.root, self.domain, self.labels, self.unlabelled, self.classes or ())

    @cached_property
    def _label_names(self) -> set[str]:
        return {entry.label for entry in self._entries if entry.label is not None}

    @cached_property
    def _parts(self) -> dict[str, list[Entry]]:
        """A lone val/ is the test split: what chooses a checkpoint never measures it."""
        train, val, test = ([each for each in self._entries if each.split == name] for name in ("train", "val", "test"))
        if not test:
            test, val = val, []
        if not test:
            test, train = hold_out(train, self.test_share, attrgetter("label"))
        if not val:
            val, train = hold_out(train, self.validation, attrgetter("label"))
        return {"train": train, "val": val, "test": test}

    def _unseen(self, examples: list[Example]) -> list[Example]:
        require(examples, f"{self.root} has too few files to hold any out")
        if not self.seen:
            return examples
        marks = fingerprints(example.source for example in examples)
        unseen = [example for example, mark in zip(examples, marks, strict=True) if mark not in self.seen]
        require(unseen, f"the model was trained on all these {len(examples):,} files: data.split=all takes them anyway")
        self._count_seen(len(unseen), len(examples), "files")
        return unseen

    def _numbered(self, entries: list[Entry]) -> list[Example]:
        indices = self._indices(self._label_names)
        return [Example(path, self.root / path, indices.get(label or "")) for path, label, _ in entries]

    def _indices(self, names: set[str]) -> dict[str, int]:
        """Names are never numbered by guess: one absent class would shift every label after it."""
        known = (self.own_classes() or []) if self.model_classes is None else self.model_classes
        by_name = {name: index for index, name in enumerate(known)}
        named_by_numbers = known and all(name.isdecimal() for name in known)
        if self.classes is not None:
            indices = {name: index for index, name in enumerate(self.classes)}
        elif named_by_numbers or all(known.count(name) == 1 for name in names):
            indices = by_name
        elif all(name.isdecimal() for name in names):
            indices = {name: int(name) for name in names}
        elif len(known) in (0, 1000):
            indices = imagenet_indices()
        else:
            indices = by_name
        unknown = sorted(names - indices.keys(), key=lambda name: (name.isdecimal(), name))
        if unknown:
            raise UsageError(
                f"which of the model's outputs is the label {unknown[0]!r}? "
                "List all class names in the model's order as data.classes, or set data.unlabelled"
            )
        return indices


class ImageFolder(Folder, ImageData):
    """The images under ROOT: labelled by a CSV file, by the folders they are in, or not at all."""

    smallest_crop = 0.5

    @cached_property
    def fingerprints(self) -> list[str]:
        return fingerprints(example.source for example in self.fitted())

    def check_files(self) -> None:
        require_readable((example.source for example in self.fitted()), partial(open_image, least_side=1))

    @cached_property
    def training_split(self) -> tuple[list[Example], list[Example]]:
        return self._sample(self._numbered(self._parts["train"])), self._sample(self._numbered(self._parts["val"]))


class AudioFolder(Folder, AudioData):
    """The clips under ROOT, for an audio classifier. They are labelled like an ImageFolder's images."""

    def fitted(self) -> list[Example]:
        raise UsageError("an AudioFolder serves attacks only: a speaker encoder trains on a SpeakerFolder")


class SamplePhotos(ImageData):
    """Four unlabelled photos that come with scikit-image."""

    def examples(self, train: bool) -> list[Example]:
        require(not train, "the sample photos have no training split")
        folder = Path(str(files("skimage"))) / "data"
        names = ["chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
        return [Example(Path(name).stem, folder / name, None) for name in names]

    def class_names(self) -> list[str]:
        return imagenet_names()
