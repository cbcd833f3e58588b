"""Training batches that depend on the seed and their place alone, so that a resumed fit repeats an unbroken one."""

import math
import os
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from cert_lightning.core.streams import stream

Job = tuple[int, list[int]]  # a batch's seed, and its indices


def seed_for(*key: int | str) -> int:
    """From `seed_everything` and the key."""
    return stream(os.environ.get("PL_GLOBAL_SEED", "0"), *key).initial_seed() % 2**32


def reseed(seed: int) -> None:
    """The global generators, from which augmentation, dropout and training noise draw."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def repeatable(loader: DataLoader[Any], trainer: pl.Trainer | None) -> Any:
    """A loader that does not draw its batches by index is left as it is."""
    if trainer is None or trainer.overfit_batches:  # type: ignore[attr-defined]
        return loader
    is_indexed = loader.batch_sampler is not None and not isinstance(loader.dataset, IterableDataset)
    return Epochs(loader, trainer) if is_indexed else loader


class Epochs:
    """This process's share of a loader's batches, from where the trainer stands."""

    def __init__(self, loader: DataLoader[Any], trainer: pl.Trainer) -> None:
        self.given, self.dataset, self.trainer = loader, loader.dataset, trainer
        self.batches: Any = loader.batch_sampler
        is_shared = isinstance(loader.sampler, DistributedSampler)
        self.rank, self.processes = (0, 1) if is_shared else (trainer.global_rank, trainer.world_size)
        self.jobs: list[Job] = []
        self.loader = DataLoader(
            SeededBatches(loader.dataset, loader.collate_fn),
            batch_size=None,
            sampler=self.jobs,
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            persistent_workers=loader.num_workers > 0,
            prefetch_factor=loader.prefetch_factor,
            pin_memory=loader.pin_memory,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )

    def __len__(self) -> int:
        return math.ceil(len(self.batches) / self.processes)

    def __iter__(self) -> Iterator[Any]:
        """A generator, so it asks for the position only at the first batch, when a checkpoint has been restored."""
        epoch, done = self.trainer.current_epoch, self.trainer.fit_loop.epoch_loop.batch_progress.current.ready
        order = self._order(epoch)
        self.jobs[:] = [
            (
                seed_for("batch", epoch, index, self.trainer.global_rank),
                order[(index * self.processes + self.rank) % len(order)],
            )
            for index in range(done, len(self))
        ]
        yield from self.loader

    def _order(self, epoch: int) -> list[list[int]]:
        reseed(seed := seed_for("order", epoch))
        if generator := getattr(self.given.sampler, "generator", None):
            generator.manual_seed(seed)
        for sampler in (self.given.sampler, self.batches):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        return list(self.batches)


class SeededBatches(Dataset[Any]):
    def __init__(self, dataset: Any, collate: Callable[[Any], Any]) -> None:
        self.dataset, self.collate = dataset, collate

    def __getitem__(self, job: Job) -> Any:
        seed, indices = job
        reseed(seed)
        together = getattr(self.dataset, "__getitems__", None)
        return self.collate(together(indices) if together else [self.dataset[index] for index in indices])


def _unchanged(batch: Any) -> Any:
    return batch
