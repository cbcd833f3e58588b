"""What every learner shares: its network, optimiser, logging and checkpoints."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torchmetrics import MeanMetric

from cert_lightning.certify.noise import Noise
from cert_lightning.core.errors import UsageError, require
from cert_lightning.data.base import Batch
from cert_lightning.models import Architecture, Network, load
from cert_lightning.models.weights import HEADER_KEY, header, save_network
from cert_lightning.training.optimization import Optimization


class Learner(pl.LightningModule, ABC):
    """Trains one network.

    Args:
        architecture: The network to train from scratch, or the one that plain `weights` belong to.
        weights: A shipped name, a file or timm/NAME to start from.
        optimization: The optimiser and its schedule.
    """

    monitor: str  # the validation metric that chooses the checkpoint
    mode: ClassVar[str] = "max"
    predicts_labels: ClassVar[bool] = False

    def __init__(
        self,
        architecture: Architecture | None = None,
        weights: str | None = None,
        optimization: Optimization = Optimization(),  # noqa: B008 (frozen)
    ) -> None:
        super().__init__()
        if weights is not None:
            self.network = load(weights, architecture).train()
        elif architecture is not None:
            self.network = Network(architecture)
        else:
            raise UsageError("give model.architecture to train from scratch, or model.weights to start from")
        self.network.to(memory_format=torch.channels_last)
        self.optimization = optimization
        self.recipe: dict[str, Any] = {}  # the settings of the run, stored with the weights
        self.means = torch.nn.ModuleDict()

    @abstractmethod
    def loss(self, inputs: Tensor, labels: Tensor, /) -> Tensor: ...

    @abstractmethod
    def measure(self, inputs: Tensor, labels: Tensor, /) -> dict[str, Tensor]:
        """For each metric, the values whose mean over a whole split is reported."""

    def export(self, folder: Path) -> None:
        """Write the network without its optimiser."""
        save_network(self.network, folder / "model.safetensors", self.recipe)

    def add_noise(self, images: Tensor, noise: Noise) -> Tensor:
        """Fresh noise, clipped and rounded like an attack's query."""
        return self.network.domain.quantize(images + noise.sample(images.shape).to(images.device))

    def on_train_start(self) -> None:
        self._check_labels(self.trainer.train_dataloader)

    def on_test_start(self) -> None:
        self._check_labels(self.trainer.test_dataloaders)

    def _check_labels(self, loader: Any) -> None:
        if self.predicts_labels and hasattr(loader.dataset, "labels"):
            highest, classes = int(loader.dataset.labels.max()), self.network.architecture.classes
            require(highest < classes, f"the data has a class {highest}, but model.architecture.classes is {classes}")

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(*batch)
        require(loss.isfinite(), f"the loss is {loss.item()} at step {self.global_step}: lower the learning rate")
        self.log("train/loss", loss, prog_bar=True)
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
        steps = int(self.trainer.estimated_stepping_batches)
        self.trainer.fit_loop.setup_data()
        steps_an_epoch = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
        scheduler = self.optimization.scheduler(optimizer, steps, steps_an_epoch)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[HEADER_KEY] = header(self.network, self.recipe)
