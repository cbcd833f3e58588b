"""CIFAR-10 and CIFAR-100. An image's id is its position in the split."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import ClassVar

import pyarrow.parquet as pq
import torchvision
from filelock import FileLock
from PIL import Image

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.data.base import DATA_VARIABLE, Example
from cert_lightning.data.batches import Thumbnails
from cert_lightning.data.images import ImageData
from cert_lightning.models.class_names import CIFAR10_NAMES, CIFAR100_NAMES


class CIFAR10(ImageData):
    """CIFAR-10 from Hugging Face's parquet files under ROOT/cifar10, or else by torchvision's download."""

    dataset = Thumbnails
    folder: ClassVar[str] = "cifar10"
    label_column: ClassVar[str] = "label"
    archive: ClassVar[type[torchvision.datasets.CIFAR10]] = torchvision.datasets.CIFAR10
    names: ClassVar[str] = CIFAR10_NAMES

    def class_names(self) -> list[str]:
        return self.names.split()

    def prepare_data(self) -> None:
        if not self._parquet_files("*"):
            self._from_archive(train=False)

    def examples(self, train: bool) -> list[Example]:
        if not self._parquet_files("*"):
            return self._from_archive(train)
        split = "train" if train else "test"
        files = self._parquet_files(split)
        require(files, f"there is no {split}-*.parquet under {self.root / self.folder}")
        try:
            table = pq.read_table(files, columns=["img", self.label_column]).flatten()
            rows = zip(table["img.bytes"].to_pylist(), table[self.label_column].to_pylist(), strict=True)
        except (OSError, KeyError, ValueError) as error:
            raise UsageError(f"cannot read {files[0].parent}/{split}-*.parquet: {first_line(error)}") from error
        return [Example(str(index), *row) for index, row in enumerate(rows)]

    def _parquet_files(self, split: str) -> list[Path]:
        return sorted((self.root / self.folder).rglob(f"{split}-*.parquet"))

    def _from_archive(self, train: bool) -> list[Example]:
        """One process at a time, since it may be downloaded."""
        try:
            is_read_only = self.root.is_dir() and not os.access(self.root, os.W_OK)
            with nullcontext() if is_read_only else FileLock(self.root / ".cifar.lock"):
                archive = self.archive(self.root, train=train, download=True)
        except (OSError, RuntimeError) as error:
            raise UsageError(
                f"{self.folder} is not in {self.root} and the download failed ({first_line(error)}): "
                f"set --data.root or ${DATA_VARIABLE}"
            ) from error
        rows = zip(map(Image.fromarray, archive.data), archive.targets, strict=True)
        return [Example(str(index), *row) for index, row in enumerate(rows)]


class CIFAR100(CIFAR10):
    """CIFAR-100 from Hugging Face's parquet files under ROOT/cifar100, or else by torchvision's download."""

    folder = "cifar100"
    label_column = "fine_label"
    names = CIFAR100_NAMES
    archive = torchvision.datasets.CIFAR100
