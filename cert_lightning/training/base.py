"""What every learner shares: its network, optimiser, logging and checkpoints."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torchmetrics import MeanMetric

from cert_lightning.certify.noise import Noise
from cert_lightning.core.errors import UsageError, require
from cert_lightning.data.base import Batch, Data
from cert_lightning.data.batches import Photos
from cert_lightning.data.clips import Clips
from cert_lightning.domains.image import Images
from cert_lightning.folders.run import RunFolder
from cert_lightning.models import Architecture, Network, load
from cert_lightning.models.identity import identify
from cert_lightning.models.network import build
from cert_lightning.models.own import names_code
from cert_lightning.models.weights import HEADER_KEY, header, save_network
from cert_lightning.training.optimization import Optimization


class Learner(pl.LightningModule, ABC):
    """Trains one network.

    Args:
        architecture: The network to train from scratch, or the one that plain `weights` belong to.
        weights: A shipped name, a file, timm/NAME or package.module:name to start from.
        optimization: The optimiser and its schedule.
    """

    monitor: str  # the validation metric that chooses the checkpoint
    mode: ClassVar[str] = "max"
    predicts_labels: ClassVar[bool] = False

    def __init__(
        self,
        architecture: Architecture | str | None = None,
        weights: str | None = None,
        optimization: Optimization = Optimization(),  # noqa: B008 (frozen)
    ) -> None:
        super().__init__()
        self.network = _starting_network(architecture, weights).train()
        self.network.to(memory_format=self.network.layout)
        self.has_weights = weights is not None
        self.needs_size = bool(weights and names_code(weights) and not architecture)
        identity = identify(self.network)
        self.sources = {  # what must stay the same for a fit to resume
            "starting weights": identity["weights"] if weights and not names_code(weights) else None,
            "network's code": identity.get("code"),
        }
        self.notes: list[str] = []  # how the network was adapted to the data
        self.optimization = optimization
        self.recipe: dict[str, Any] = {}  # the settings of the run, stored with the weights
        self.means = torch.nn.ModuleDict()

    @abstractmethod
    def loss(self, inputs: Tensor, labels: Tensor, /) -> Tensor: ...

    @abstractmethod
    def measure(self, inputs: Tensor, labels: Tensor, /) -> dict[str, Tensor]:
        """For each metric, the values whose mean over a whole split is reported."""

    def adapt(self, data: Data) -> None:
        """Before a fit, change the network to suit the data."""
        network, images = self.network, data.domain
        if not isinstance(images, Images) or hasattr(network.body, "domain"):
            return
        require(images.sides or not self.needs_size, f"{network.architecture.name} states no size: set data.size")
        if images.channels and network.architecture.is_own:
            network.set_preprocessing(replace(network.architecture, channels=images.channels))
        if images.sides and images.sides != getattr(network.domain, "sides", None):
            height, width = images.sides
            network.set_preprocessing(
                replace(network.architecture, size=height, width=None if width == height else width)
            )
            self.notes.append(f"inputs of {height} x {width}")
            if not self.has_weights:
                network.body = build(network.architecture).to(memory_format=network.layout)

    def study(self, data: Data, folder: RunFolder) -> Data | None:
        """The data module to fit or test on, or None if the learner makes its own batches from this data."""
        data.serve(self.network.domain)
        data.name_classes(None)
        data.seen = self.network.trained_on
        return data

    def export(self, folder: Path) -> None:
        """Write the network without its optimiser."""
        save_network(self.network, folder / "model.safetensors", self.recipe)

    def add_noise(self, images: Tensor, noise: Noise) -> Tensor:
        """Fresh noise, clipped and rounded like an attack's query."""
        return self.network.domain.quantize(images + noise.sample(images.shape).to(images.device))

    def on_train_start(self) -> None:
        self._check_loader(self.trainer.train_dataloader)

    def on_test_start(self) -> None:
        self._check_loader(self.trainer.test_dataloaders)

    def check_labels(self, labels: Tensor) -> None:
        highest, classes = int(labels.max()), self.network.architecture.classes
        require(labels.min() >= 0, f"{type(self).__name__} needs labelled inputs")
        require(highest < classes, f"the data has a class {highest}, but model.architecture.classes is {classes}")

    def _check_loader(self, loader: Any) -> None:
        if self.predicts_labels and isinstance(loader.dataset, Photos | Clips):
            self.check_labels(loader.dataset.labels)

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(*batch)
        self.log("train/loss", loss)
        self.log("train/epoch_loss", loss, prog_bar=True, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        return loss

    def validation_step(self, batch: Batch) -> None:
        self._log_means("val", batch)

    def test_step(self, batch: Batch) -> None:
        self._log_means("test", batch)

    def _log_means(self, split: str, batch: Batch) -> None:
        for name, values in self.measure(*batch).items():
            key = f"{split}/{name}"
            slot = key.replace(".", ",")  # a module's name cannot hold a dot
            if slot not in self.means:
                with torch.inference_mode(False):
                    self.means[slot] = MeanMetric(nan_strategy="disable").to(self.device)
            self.means[slot](values.float())
            self.log(key, self.means[slot], prog_bar=True, metric_attribute=f"means.{slot}")  # type: ignore[arg-type]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.optimization.optimizer(value for value in self.parameters() if value.requires_grad)
        steps = self.trainer.estimated_stepping_batches
        has_end = 0 < steps < math.inf or self.optimization.schedule != "one-cycle"
        require(has_end, "the one-cycle schedule needs an end: set trainer.max_epochs or trainer.max_steps above 0")
        self.trainer.fit_loop.setup_data()
        steps_an_epoch = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
        scheduler = self.optimization.scheduler(optimizer, steps, steps_an_epoch)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[HEADER_KEY] = header(self.network, self.recipe)


def _starting_network(architecture: Architecture | str | None, weights: str | None) -> Network:
    architecture = Architecture(architecture) if isinstance(architecture, str) else architecture
    if weights and names_code(weights):  # like a target, it takes images in [0, 1]
        require(not architecture or architecture.name == weights, f"{weights} is its own architecture: name no other")
        return Network(architecture or Architecture(weights, mean=(0.0,), std=(1.0,)))
    if weights:
        return load(weights, architecture)
    if architecture:
        return Network(architecture)
    raise UsageError("give model.architecture to train from scratch, or model.weights to start from")
