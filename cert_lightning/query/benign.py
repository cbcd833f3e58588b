"""Ordinary inputs, on which detectors are filled, calibrated and measured."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice

import torch
from torch import Tensor

from cert_lightning.core.errors import UsageError
from cert_lightning.domains.inputs import Inputs

BATCH = 32


@dataclass(frozen=True)
class Benign:
    readers: Sequence[Callable[[], Tensor]] = ()

    @classmethod
    def of(cls, inputs: Inputs) -> "Benign":
        inputs.check()
        return cls([partial(inputs.__getitem__, index) for index in range(len(inputs))])

    def __len__(self) -> int:
        return len(self.readers)

    def split(self, count: int) -> tuple["Benign", "Benign"]:
        return Benign(self.readers[:count]), Benign(self.readers[count:])

    def batches(self) -> Iterator[Tensor]:
        """In order, and without the files that cannot be read."""
        for _, alike in groupby(self._inputs(), key=lambda example: example.shape):
            while batch := list(islice(alike, BATCH)):
                yield torch.stack(batch)

    def _inputs(self) -> Iterator[Tensor]:
        for read in self.readers:
            with suppress(UsageError):
                yield read()
