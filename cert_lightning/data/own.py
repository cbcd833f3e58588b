"""A user's own LightningDataModule or Datasets, for fit and test."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from cert_lightning.core.errors import UsageError, require
from cert_lightning.core.streams import digest
from cert_lightning.data.base import Batch, Data, Example
from cert_lightning.data.repeatable import repeatable, reseed, seed_for
from cert_lightning.data.splits import TEST_SHARE, hold_out
from cert_lightning.domains.audio import Audio
from cert_lightning.domains.base import Domain
from cert_lightning.domains.image import Images
from cert_lightning.models.own import imported

INPUT_KEYS, LABEL_KEYS = ("image", "img", "pixel_values", "input", "x"), ("label", "labels", "target", "y")
HASHED_INPUTS = 256


class OwnData(Data):
    """Its inputs come from the user's code, so only a sample of them can be hashed."""

    def examples(self, train: bool) -> list[Example]:
        raise UsageError("your own Datasets serve fit and test: to attack one, give it to cl.evaluate")

    def own_classes(self, known: Sequence[str] = ()) -> list[str] | None:
        return self.class_names() or [str(number) for number in range(1 + max(self.training_labels))]

    def digest(self) -> str:
        """Transforms that ignore the global seed would make the same data look changed, so they are left out."""
        first, second = (self._sample_digest() for _ in range(2))
        return hashlib.sha256(repr([self.training_labels, first == second and first]).encode()).hexdigest()

    @cached_property
    @abstractmethod
    def training_labels(self) -> list[int]: ...

    @abstractmethod
    def training_sample(self) -> Iterable[Tensor]: ...

    def _sample_digest(self) -> str:
        reseed(0)
        return digest(*map(self.domain.quantize, self.training_sample()))


class Datasets(OwnData):
    """Your own Datasets, whose items pair an input with a class number. An input is a Pillow image, or in [0, 1].

    Args:
        train: A class with its init_args, or package.module:name of a Dataset or of a function that makes one.
        val: Chooses the checkpoint. By default `validation` of each class is held out of `train`.
        test: By default a fifth of each class is held out of `train`.
        classes: The class names. By default the Dataset's `classes`.
        size: The side, or the height and width, to which Pillow images are brought. By default the model's.
    """

    def __init__(
        self,
        train: Dataset | str | None = None,  # type: ignore[type-arg]
        val: Dataset | str | None = None,  # type: ignore[type-arg]
        test: Dataset | str | None = None,  # type: ignore[type-arg]
        classes: list[str] | None = None,
        size: int | tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        reseed(seed_for("data"))  # a random split must be the same in every command and process
        named = {"train": train, "val": val, "test": test}
        self.given = {split: _dataset(each) for split, each in named.items() if each is not None}
        require(self.given, "name a Dataset as data.train, or for test as data.test")
        first = next(iter(self.given.values()))
        self.classes = classes or _declared_classes(first)
        self.domain = Images(size) if size else _domain_of(_pair(first[0])[0])

    def serve(self, domain: Domain) -> None:
        super().serve(domain)
        self.domain = domain

    def class_names(self) -> list[str] | None:
        return self.classes

    @cached_property
    def training_labels(self) -> list[int]:
        require("train" in self.given, "name a Dataset as data.train")
        return _labels(self.given["train"])

    def training_sample(self) -> Iterable[Tensor]:
        dataset = self.given["train"]
        return (self.domain.convert(_pair(dataset[index])[0]) for index in _spread(len(dataset)))

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self._items("train"), self.batch_size, train=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self._items("val"), self.batch_size)

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self._items("test"), self.batch_size)

    def _items(self, split: str) -> "Items":
        if split != "train" and split in self.given:
            return Items(self.given[split], self._sample(range(len(self.given[split]))), self.domain)
        parts = {"train": list(range(len(self.training_labels)))}
        for name, share in [("test", TEST_SHARE), ("val", self.validation)]:
            if name not in self.given:
                parts[name], parts["train"] = hold_out(parts["train"], share, self.training_labels.__getitem__)
        return Items(self.given["train"], self._sample(parts[split]), self.domain)


class Items(Dataset[Batch]):
    def __init__(self, dataset: Any, indices: list[int], domain: Domain) -> None:
        require(indices, "data.train has too few items to hold any out")
        self.dataset, self.indices, self.domain = dataset, indices, domain
        self.__getitems__([0])  # a mistake shows here in one line, and not in a worker

    def __len__(self) -> int:
        return len(self.indices)

    def __getitems__(self, indices: list[int]) -> Batch:
        given, labels = zip(*(_pair(self.dataset[self.indices[index]]) for index in indices), strict=True)
        inputs = [self.domain.convert(each) for each in given]
        self.domain.check(inputs[0])
        return torch.stack(inputs), torch.tensor([_number(label) for label in labels])


class Adopted(OwnData):
    """Any LightningDataModule whose batches pair inputs in the model's range with class numbers."""

    def __init__(self, module: pl.LightningDataModule, trainer: pl.Trainer, stage: str) -> None:
        super().__init__()
        self.module, self.checked = module, set[object]()
        module.trainer = trainer
        reseed(seed_for("data"))  # a random split must be the same in every command and process
        module.setup(stage)
        self.first_loader = self._given("train" if stage == "fit" else "test")
        self.domain = _domain_of(self._hooked(next(iter(self.first_loader)))[0][0])

    def serve(self, domain: Domain) -> None:
        super().serve(domain)
        self.domain = domain

    def class_names(self) -> list[str] | None:
        return _declared_classes(self.module) or _declared_classes(self.first_loader.dataset)

    @cached_property
    def training_labels(self) -> list[int]:
        loader = self.first_loader
        if hasattr(loader.dataset, "targets"):
            return _labels(loader.dataset)
        reseed(0)
        return sorted(label for batch in loader for label in self._hooked(batch)[1].tolist())

    def training_sample(self) -> Iterable[Tensor]:
        return islice((each for batch in self._given("train") for each in self._hooked(batch)[0]), HASHED_INPUTS)

    def train_dataloader(self) -> Any:
        return repeatable(self._given("train"), self.trainer)

    def val_dataloader(self) -> Any:
        return self._given("val") if is_overridden("val_dataloader", self.module) else []

    def test_dataloader(self) -> Any:
        return self._given("test")

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self.module.on_before_batch_transfer(batch, dataloader_idx)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch:
        inputs, labels = _numbered(self.module.on_after_batch_transfer(batch, dataloader_idx))
        if self.trainer and (stage := self.trainer.state.stage) not in self.checked:
            self.checked.add(stage)
            for each in inputs:
                self.domain.check(each)
        return inputs, labels

    def teardown(self, stage: str) -> None:
        self.module.teardown(stage)

    def _given(self, split: str) -> DataLoader[Any]:
        name = f"{type(self.module).__name__}.{split}_dataloader"
        require(is_overridden(f"{split}_dataloader", self.module), f"there is no {name}")
        loader = getattr(self.module, f"{split}_dataloader")()
        require(isinstance(loader, DataLoader), f"{name} must return one DataLoader, not a {type(loader).__name__}")
        is_sized = split != "train" or hasattr(loader.dataset, "__len__")
        require(is_sized, f"the Dataset of {name} needs a length, for the learning rate's schedule")
        return loader

    def _hooked(self, batch: Any) -> Batch:
        return _numbered(self.module.on_after_batch_transfer(self.on_before_batch_transfer(batch, 0), 0))


def _dataset(given: Any) -> Any:
    found = imported(given) if isinstance(given, str) else given
    dataset = found() if callable(found) else found
    is_indexed = hasattr(dataset, "__len__") and not isinstance(dataset, IterableDataset)
    require(is_indexed and len(dataset), f"{given} must be a Dataset with a length, and not be empty")
    return dataset


def _pair(item: Any) -> tuple[Any, Any]:
    """The input and the label of an item or a batch."""
    if isinstance(item, Mapping):
        item = [item[key] for keys in (INPUT_KEYS, LABEL_KEYS) for key in islice(filter(item.__contains__, keys), 1)]
    is_pair = isinstance(item, tuple | list) and len(item) > 1
    require(is_pair, "your data must give pairs of an input and a label, or dicts with the keys image and label")
    return item[0], item[1]


def _numbered(batch: Any) -> Batch:
    inputs, labels = _pair(batch)
    are_numbers = isinstance(labels, Tensor) and labels.numel() == len(inputs) and not labels.is_floating_point()
    require(are_numbers, "your data must give one class number for each input")
    return inputs.float(), labels.flatten().long()


def _number(label: Any) -> int:
    try:
        return int(torch.as_tensor(label))
    except (RuntimeError, TypeError, ValueError):
        raise UsageError(f"your data must give one class number for each input, not {label!r}") from None


def _labels(dataset: Any) -> list[int]:
    """torchvision's Datasets list them, which saves decoding every input."""
    is_listed = len(getattr(dataset, "targets", ())) == len(dataset) and not getattr(dataset, "target_transform", None)
    given = dataset.targets if is_listed else (_pair(dataset[index])[1] for index in range(len(dataset)))
    return list(map(_number, given))


def _declared_classes(source: Any) -> list[str] | None:
    """Also through a Subset."""
    names = getattr(source, "classes", None) or getattr(source, "class_names", None)
    if isinstance(names, list | tuple) and not getattr(source, "target_transform", None):
        return list(map(str, names))
    return _declared_classes(source.dataset) if hasattr(source, "dataset") else None


def _domain_of(given: Any) -> Domain:
    """A tensor fixes the size, and a picture is brought to the model's."""
    if getattr(given, "ndim", 0) == 1:
        return Audio()
    if not isinstance(given, Tensor):
        return Images()
    Images().check(given.float())
    channels, height, width = given.shape
    return Images(height if height == width else (height, width), channels=channels)


def _spread(count: int) -> range:
    return range(0, count, -(-count // HASHED_INPUTS))
