"""What all data modules share: choosing inputs, and the loaders."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cert_lightning.core.errors import UsageError, require
from cert_lightning.core.streams import stream
from cert_lightning.data.repeatable import repeatable
from cert_lightning.domains.base import Domain
from cert_lightning.models.network import trained_on
from cert_lightning.query.benign import Benign
from cert_lightning.targets import Target

DATA_VARIABLE = "CERT_LIGHTNING_DATA"
BENIGN_INPUTS = 4000

Batch = tuple[Tensor, Tensor]
Item = TypeVar("Item")


class Example(NamedTuple):
    id: str
    source: Any  # what the domain reads
    label: int | None
    enrolment: Path | None = None  # for speaker verification, a clip of the claimed speaker


class Data(pl.LightningDataModule, ABC):
    """A source of inputs.

    Args:
        root: The folder that holds the data. By default $CERT_LIGHTNING_DATA, or else ./data.
        limit: Use a seeded sample of this many inputs of each split.
        ids: Use exactly these test inputs. 0..999 stands for all the numbers from the one to the other.
        seed: Chooses the sample.
        batch_size: For fit and test.
        validation: Share of the training images, or of the speakers, that is held out to choose checkpoints.
        workers: Processes that decode files for fit and test.
    """

    domain: Domain

    def __init__(
        self,
        root: str | None = None,
        limit: int | None = None,
        ids: list[int | str] | str | None = None,
        seed: int = 0,
        batch_size: int = 128,
        validation: float = 0.04,
        workers: int = 0,
    ) -> None:
        super().__init__()
        require(limit is None or limit > 0, f"data.limit must be at least 1, not {limit}")
        require(0 < validation < 1, f"data.validation must be a share between 0 and 1, not {validation}")
        require(batch_size > 0 and workers >= 0, "data.batch_size must be at least 1, and data.workers at least 0")
        self.root = Path(root or os.environ.get(DATA_VARIABLE) or "data").expanduser()
        self.limit, self.seed = limit, seed
        self.ids = (
            None
            if ids is None
            else [each for name in ([ids] if isinstance(ids, str) else ids) for each in _expanded(str(name))]
        )
        self.batch_size, self.validation, self.workers = batch_size, validation, workers
        self.model_classes: list[str] | None = []
        self.seen: Set[str] = frozenset()  # fingerprints of the files that the model was trained on

    @abstractmethod
    def examples(self, train: bool) -> list[Example]:
        """One whole split, in a fixed order, with nothing decoded."""

    def prepare_for(self, target: Target) -> None:
        """Read and label inputs the way a model asks, and leave out those that it was trained on."""
        self.serve(target.domain or self.domain)
        self.name_classes(target.classes or ())
        self.seen = trained_on(target.network)

    def serve(self, domain: Domain) -> None:
        """Read inputs the way a model asks."""
        require(domain.name == self.domain.name, f"this is {self.domain.name} data, and the model takes {domain.name}")

    @cached_property
    def test_examples(self) -> list[Example]:
        return self.examples(train=False)

    @cached_property
    def class_count(self) -> int:
        return 1 + max(example.label or 0 for example in self.test_examples)

    def name_classes(self, names: Sequence[str] | None) -> None:
        """The model's own class names, for data that labels its inputs by name. With None, any numbering serves."""
        self.model_classes = None if names is None else list(names)
        own = self.class_names() if names else None
        is_reordered = own and own != self.model_classes and sorted(own) == sorted(names or ())
        require(not is_reordered, f"the data numbers its classes in another order than the model: {self.model_classes}")

    def class_names(self) -> list[str] | None:
        return None

    def own_classes(self, known: Sequence[str] = ()) -> list[str] | None:
        """The classes to train on. Data that leaves their order open takes that of the `known` ones."""
        return self.class_names()

    def fitted(self) -> list[Example]:
        """What fit trains and validates on."""
        return self.examples(train=True)

    @cached_property
    def fingerprints(self) -> list[str]:
        """Of a user's own files among those."""
        return []

    def digest(self) -> str:
        """Changes when the data of a fit does."""
        state = hashlib.sha256("".join(self.fingerprints).encode())
        for name, source, label, _ in self.fitted():
            size = source.stat().st_size if isinstance(source, Path) else None
            state.update(ascii((name, label, size)).encode() + (source if isinstance(source, bytes) else b""))
        return state.hexdigest()

    def check_files(self) -> None:
        """Before a fit begins, refuse any of a user's own files that would stop it."""

    def starting_points(self, example: Example, target: int | None, count: int) -> list[Tensor]:
        """Inputs of the attacker's own that may meet the goal: the first readable test inputs of the target class."""
        inputs: list[Tensor] = []
        for other in self.test_examples if target is not None else []:
            if other.label == target:
                with suppress(UsageError):
                    inputs.append(self.domain.read(other.source))
            if len(inputs) == count:
                break
        return inputs

    def attached(self, example: Example) -> dict[str, Tensor]:
        return {"enrolment": self.domain.read(example.enrolment)} if example.enrolment else {}

    def chosen(self) -> list[Example]:
        """The test inputs that `ids` and `limit` select."""
        if self.ids is None:
            return self._sample(self.test_examples)
        by_id = {example.id: example for example in self.test_examples}
        require(self.ids, "data.ids is empty")
        for name, count in Counter(self.ids).items():
            require(name in by_id, f"no input has the id {name!r}; ids look like {next(iter(by_id))!r}")
            require(count == 1, f"the id {name!r} is listed {count} times")
        return self._sample([by_id[name] for name in self.ids])

    def spare(self) -> list[Example]:
        """The test inputs that are not chosen, shuffled."""
        taken = {example.id for example in self.chosen()}
        return shuffled([example for example in self.test_examples if example.id not in taken], "spare")

    def benign(self, count: int) -> Benign:
        """Test inputs for detectors to learn from and be measured on: the chosen ones only after all others."""
        examples = [*self.spare(), *self.chosen()][:count]
        return Benign([partial(self.domain.read, example.source) for example in examples])

    @rank_zero_only
    def _count_seen(self, unseen: int, count: int, what: str) -> None:
        if unseen < count:
            print(f"Taking {unseen:,} of {count:,} {what} in {self.root}: the model was trained on the others.")

    def _sample(self, items: Sequence[Item]) -> list[Item]:
        """A larger limit gives the same inputs and more."""
        return [items[index] for index in sorted(shuffled(range(len(items)), self.seed)[: self.limit])]

    def _loader(self, dataset: Dataset[Batch], batch_size: int, train: bool = False) -> DataLoader[Batch]:
        loader = DataLoader(
            dataset,
            batch_size,
            shuffle=train,
            drop_last=train and len(dataset) > batch_size,  # type: ignore[arg-type]
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            collate_fn=tuple,  # the datasets return whole batches
        )
        return repeatable(loader, self.trainer) if train else loader


def _expanded(name: str) -> list[str]:
    if not (ends := re.fullmatch(r"(\d{1,7})\.\.(\d{1,7})", name)):
        return [name]
    return [str(number) for number in range(int(ends[1]), int(ends[2]) + 1)]


def shuffled(items: Sequence[Item], key: int | str) -> list[Item]:
    return [items[index] for index in torch.randperm(len(items), generator=stream(key, "data")).tolist()]
