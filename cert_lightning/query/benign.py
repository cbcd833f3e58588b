"""Ordinary inputs, on which detectors are filled, calibrated and measured."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice

import torch
from torch import Tensor

from cert_lightning.certify.sampler import chunks
from cert_lightning.core.errors import UsageError
from cert_lightning.core.streams import digest, stream
from cert_lightning.domains.inputs import Inputs
from cert_lightning.domains.retakes import retakes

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

    def __getitem__(self, part: slice) -> "Benign":
        return Benign(self.readers[part])

    def split(self, count: int) -> tuple["Benign", "Benign"]:
        return self[:count], self[count:]

    def batches(self) -> Iterator[Tensor]:
        """In order, and without the files that cannot be read."""
        for _, alike in groupby(self._inputs(), key=lambda example: example.shape):
            while batch := list(islice(alike, BATCH)):
                yield torch.stack(batch)

    def retakes(self, count: int) -> Iterator[Tensor]:
        """Batches of so many simulated shots of each scene."""
        for scene in self._inputs():
            generator = stream("retakes", digest(scene))
            yield from filter(len, (retakes(scene, rows, generator) for rows in chunks(count, scene, BATCH)))

    def _inputs(self) -> Iterator[Tensor]:
        for read in self.readers:
            with suppress(UsageError):
                yield read()
