"""What all image data modules share: choosing inputs, the validation split and the loaders."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from cert_lightning.data.batches import Batch, Example, Photos
from cert_lightning.domains import Images
from cert_lightning.errors import UsageError, require
from cert_lightning.streams import stream

DATA_VARIABLE = "CERT_LIGHTNING_DATA"


class ImageData(pl.LightningDataModule, ABC):
    """A source of images.

    Args:
        root: The folder that holds the data. By default $CERT_LIGHTNING_DATA, or else ./data.
        limit: Use a seeded sample of this many images of each split.
        ids: Use exactly these test images.
        seed: Chooses the sample.
        size: Side to which images are brought for a model that does not state one.
        batch_size: For fit and test.
        validation: Share of the training images that is held out to choose checkpoints.
        workers: Processes that decode images for fit and test.
    """

    dataset: ClassVar[type[Photos]] = Photos

    def __init__(
        self,
        root: str | None = None,
        limit: int | None = None,
        ids: list[int | str] | None = None,
        seed: int = 0,
        size: int | None = None,
        batch_size: int = 128,
        validation: float = 0.04,
        workers: int = 0,
    ) -> None:
        super().__init__()
        require(limit is None or limit > 0, f"data.limit must be at least 1, not {limit}")
        require(size is None or size > 0, f"data.size must be at least 1, not {size}")
        require(0 < validation < 1, f"data.validation must be a share between 0 and 1, not {validation}")
        self.root = Path(root or os.environ.get(DATA_VARIABLE) or "data").expanduser()
        self.limit, self.seed = limit, seed
        self.ids = None if ids is None else [str(name) for name in ids]
        self.batch_size, self.validation, self.workers = batch_size, validation, workers
        self.domain = Images(size)

    @abstractmethod
    def examples(self, train: bool) -> list[Example]:
        """One whole split, in a fixed order, with nothing decoded."""

    def serve(self, domain: Images) -> None:
        """Read images the way a model asks."""
        size = self.domain.size
        require(isinstance(domain, Images), f"these are images, and the model takes {domain.name}")
        require(size in (None, domain.size), f"data.size is {size}, but the model takes {domain.size}")
        self.domain = domain

    @cached_property
    def test_examples(self) -> list[Example]:
        return self.examples(train=False)

    @cached_property
    def class_count(self) -> int:
        return 1 + max(example.label or 0 for example in self.test_examples)

    def class_names(self) -> list[str] | None:
        return None

    def images_of(self, label: int, count: int) -> list[Tensor]:
        """The first readable test images of a class, whichever are chosen."""
        images: list[Tensor] = []
        for example in self.test_examples:
            if example.label == label and len(images) < count:
                with suppress(UsageError):
                    images.append(self.domain.read(example.picture))
        return images

    def chosen(self) -> list[Example]:
        """The test images that `ids` and `limit` select."""
        if self.ids is None:
            return self._sample(self.test_examples)
        by_id = {example.id: example for example in self.test_examples}
        require(self.ids, "data.ids is empty")
        for name, count in Counter(self.ids).items():
            require(name in by_id, f"no input has the id {name!r}; ids look like {next(iter(by_id))!r}")
            require(count == 1, f"the id {name!r} is listed {count} times")
        return self._sample([by_id[name] for name in self.ids])

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self._training_split[0], train=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self._training_split[1])

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self.chosen())

    @cached_property
    def _training_split(self) -> tuple[list[Example], list[Example]]:
        examples = self.examples(train=True)
        # No seed here: a model that starts from another's weights must hold out the same images.
        shuffled = [examples[index] for index in _order(len(examples), "validation")]
        held_out = max(1, round(self.validation * len(examples)))
        return self._sample(shuffled[held_out:]), self._sample(shuffled[:held_out])

    def _sample(self, examples: list[Example]) -> list[Example]:
        """A larger limit gives the same images and more."""
        return [examples[index] for index in sorted(_order(len(examples), self.seed)[: self.limit])]

    def _loader(self, examples: list[Example], train: bool = False) -> DataLoader[Batch]:
        require(examples, f"{self.root} has too few images to train on")
        require(all(example.label is not None for example in examples), "fit and test need labelled images")
        return DataLoader(
            self.dataset(examples, self.domain, augment=train),
            self.batch_size,
            shuffle=train,
            drop_last=train and len(examples) > self.batch_size,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            collate_fn=tuple,  # the datasets return whole batches
        )


def _order(count: int, key: int | str) -> list[int]:
    return torch.randperm(count, generator=stream(key, "data")).tolist()
