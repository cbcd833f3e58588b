"""GWAD's classifier, trained on the queries of attacks that it runs itself."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.utils.data import DataLoader, TensorDataset

from cert_lightning.core.errors import UsageError, require
from cert_lightning.core.streams import stream
from cert_lightning.data.base import Data, Example
from cert_lightning.data.images import ImageData
from cert_lightning.data.repeatable import repeatable
from cert_lightning.detectors.gwad import WINDOW, Cosines, histograms, thumbnails
from cert_lightning.folders.run import RunFolder
from cert_lightning.query.attack import Attack
from cert_lightning.query.benign import Benign
from cert_lightning.query.engine import Engine
from cert_lightning.query.episode import Input
from cert_lightning.query.guards import Detector, Watcher
from cert_lightning.query.meter import Meter
from cert_lightning.query.settings import Settings
from cert_lightning.targets import Target, named_target
from cert_lightning.training.base import Learner

BENIGN = 20_000  # the most images of a split that stand for benign traffic
HELD_OUT_SHARE = 0.25  # validation and test take this share of the training's inputs and steps


class GWAD(Learner):
    """Tells benign traffic (class 0) from each attack, by a histogram of the cosines between successive steps.

    Args:
        target: The model to attack.
        attacks: One class each.
        inputs: The images that each attack is run on.
        budget: The most queries for each of those.
        steps: Batches in an epoch.
    """

    monitor = "accuracy"

    def __init__(
        self,
        target: str | Target,
        attacks: list[Attack],
        inputs: int = 24,
        budget: int = 600,
        steps: int = 200,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        architecture, classes = self.network.architecture, len(attacks) + 1
        require(architecture.name.startswith("gwad"), f"GWAD trains a network such as gwad256, not {architecture.name}")
        require(architecture.classes == classes, f"these attacks need model.architecture.classes to be {classes}")
        require(attacks and min(inputs, steps) > 0, "GWAD needs at least one attack, one input and one step")
        self.target, self.inputs, self.steps = named_target(target), inputs, steps
        self.runs = [partial(Settings, attack=attack, budget=budget, referee_samples=0) for attack in attacks]

    def study(self, data: Data, folder: RunFolder) -> None:
        if not isinstance(data, ImageData):
            raise UsageError("GWAD takes images, from a data module such as ImageFolder")
        data.prepare_for(self.target)
        data.name_classes(None)
        self.data = data

    def train_dataloader(self) -> Any:
        windows = self._windows(self.data.training_split[0], share=1)
        has_all = len(windows.tensors[1].unique()) == len(self.runs) + 1
        require(has_all, "GWAD needs three training images or more, and three queries of each attack")
        return repeatable(DataLoader(windows, self.data.batch_size, shuffle=True), self.trainer)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self._windows(self.data.training_split[1], HELD_OUT_SHARE), self.data.batch_size)

    def test_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self._windows(self.data.chosen(), HELD_OUT_SHARE), self.data.batch_size)

    def loss(self, counts: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.network(counts), labels)

    def measure(self, counts: Tensor, labels: Tensor) -> dict[str, Tensor]:
        named = self.network(counts).argmax(1)
        return {"accuracy": named == labels, "attack_or_benign": (named > 0) == (labels > 0)}

    def _windows(self, examples: Sequence[Example], share: float) -> TensorDataset:
        """Histograms of windows at random places, equally many from each class that has any."""
        readers = [partial(self.data.domain.read, example.source) for example in examples]
        attacked = [Input(str(at), read) for at, read in enumerate(readers[: math.ceil(share * self.inputs)])]
        benign = Cosines()
        sequences = [
            torch.cat([torch.empty(0), *(benign(thumbnails(each)) for each in Benign(readers[:BENIGN]).batches())]),
            *(self._record(settings, attacked) for settings in self.runs),
        ]
        count = math.ceil(share * self.steps * self.data.batch_size / len(sequences))
        places = torch.randint(2**40, (count, 1), generator=stream("windows")) + torch.arange(WINDOW)
        found = {label: histograms(each[places % len(each)]) for label, each in enumerate(sequences) if len(each)}
        require(found, f"{self.data.root} has too few images to train on")
        return TensorDataset(torch.cat([*found.values()]), torch.tensor([*found]).repeat_interleave(count))

    def _record(self, settings: Callable[..., Settings], inputs: Sequence[Input]) -> Tensor:
        """The cosines of one attack on one input after another."""
        recorder = Recorder()
        self.target.to(self.trainer.strategy.root_device)
        with self.target.serving():
            engine = Engine(self.target, inputs, self.data.domain, settings(detectors=[recorder]), Meter(None))
            for record in engine.run(inputs, Benign()):
                require(record.status != "error", f"an attack failed on a training image: {record.message}")
        return torch.cat([torch.empty(0), *chain(*recorder.users)])


class Recorder(Detector):
    """Keeps each user's cosines, and flags nothing."""

    def __init__(self) -> None:
        self.users: list[list[Tensor]] = []

    def watch(self, generator: Generator) -> Watcher:
        cosines, seen = Cosines(), list[Tensor]()
        self.users.append(seen)

        def watcher(queries: Tensor) -> Tensor:
            seen.append(cosines(thumbnails(queries)))
            return torch.zeros(len(queries), dtype=torch.bool)

        return watcher
