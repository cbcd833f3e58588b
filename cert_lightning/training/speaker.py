"""Speaker encoders, trained with the additive angular margin loss (Deng et al., 2019)."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import CatMetric

from cert_lightning.core.errors import require
from cert_lightning.data.base import Batch, Data
from cert_lightning.data.clips import SPEEDS
from cert_lightning.models.calibration import SCALE, Calibration, calibrate_all_pairs
from cert_lightning.models.speakers import SpeakerEncoder
from cert_lightning.training.base import Learner


class SpeakerEmbedder(Learner):
    """Pulls each clip's embedding toward its speaker's, and calibrates the threshold on the validation speakers.

    Args:
        margin: Added to the angle to the true speaker, in radians.
    """

    monitor = "equal_error_rate"
    mode = "min"
    predicts_labels = True

    def __init__(self, margin: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        encoder = self.network.body
        require(isinstance(encoder, SpeakerEncoder), "a speaker encoder needs an ecapaN or xvectorN architecture")
        assert isinstance(encoder, SpeakerEncoder)
        self.margin, self.embedding_size = margin, encoder.embedding_size
        self.centers = self._centers()
        self.embeddings, self.speakers = CatMetric("disable"), CatMetric("disable")

    def adapt(self, data: Data) -> None:
        if (speakers := len(data.own_classes() or ())) > self.network.architecture.classes:
            self.network.architecture = replace(self.network.architecture, classes=speakers)
            self.centers = self._centers()

    def _centers(self) -> nn.Parameter:
        voices = len(SPEEDS) * self.network.architecture.classes
        return nn.Parameter(nn.init.xavier_uniform_(torch.empty(voices, self.embedding_size)))

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        cosines = F.linear(F.normalize(self.network(inputs)), F.normalize(self.centers)).float()
        angles = cosines.gather(1, labels[:, None]).clamp(-0.9999, 0.9999).acos()
        with_margin = cosines.scatter(1, labels[:, None], (angles + self.margin).clamp(max=torch.pi).cos())
        return F.cross_entropy(SCALE * with_margin, labels)

    def measure(self, inputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """The error rate is over pairs, so it waits for the epoch's end."""
        self.embeddings.update(self.network(inputs).float())
        self.speakers.update(labels.float())
        return {}

    def validation_step(self, batch: Batch) -> None:
        if not self.trainer.sanity_checking:  # two clips have no error rate
            super().validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self.network.calibration = self._calibrate("val")

    def on_test_start(self) -> None:
        """The test speakers are not among the classes."""

    def on_test_epoch_end(self) -> None:
        self._calibrate("test")

    def _calibrate(self, split: str) -> Calibration:
        calibration = calibrate_all_pairs(self.embeddings.compute().cpu(), self.speakers.compute().cpu())
        self.embeddings.reset()
        self.speakers.reset()
        self.log(f"{split}/equal_error_rate", calibration.equal_error_rate, prog_bar=True, sync_dist=True)
        return calibration
