"""The metrics as torchmetrics over records."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from cert_lightning.metrics import definitions
from cert_lightning.metrics.definitions import DEFINITIONS, Definition
from cert_lightning.query.record import Record


class RecordMetric(Metric):
    """Keeps one value for each record that has one."""

    full_state_update = False
    definition: Definition
    values: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("values", default=[], dist_reduce_fx="cat")

    def update(self, records: Iterable[Record]) -> None:
        self.values.append(torch.from_numpy(self.definition.values(records)).to(self.device, torch.float32))

    def compute(self) -> dict[str, Tensor]:
        results = self.definition.summarise(dim_zero_cat(self.values).cpu().double().numpy())
        return {name: torch.as_tensor(result, dtype=torch.float64) for name, result in results.items()}


class CleanAccuracy(RecordMetric):
    """Over the labelled inputs that the model answered."""

    definition = DEFINITIONS["clean_accuracy"]


class AccuracyUnderAttack(RecordMetric):
    """How often the model is right about each input's example or, if not `checked`, a certificate's fresh sample."""

    def __init__(self, checked: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.definition = DEFINITIONS["accuracy_under_attack" if checked else "accuracy_under_unchecked_sample"]


class UndecidedRate(RecordMetric):
    """The share of inputs that ended in an error or went unanswered, and so are left out of the accuracy."""

    definition = DEFINITIONS["undecided_rate"]


class UnansweredRate(RecordMetric):
    """The share of an input's queries that were rejected, or got an abstention or NaN."""

    definition = DEFINITIONS["unanswered_rate"]


class SavedRate(RecordMetric):
    """The share of examples that still fool the model once they are rounded to what a file can hold."""

    definition = DEFINITIONS["saved_rate"]


class SuccessRate(RecordMetric):
    """Over the attacked inputs."""

    definition = DEFINITIONS["success_rate"]


class CertifiedRate(RecordMetric):
    """The share of attacked inputs with a certificate at p: the paper's "certified accuracy"."""

    definition = DEFINITIONS["certified_rate"]


class CertifiedRateByDistance(RecordMetric):
    """The share of attacked inputs certified with a centre within each distance."""

    definition = definitions.CERTIFIED_RATE_BY_DISTANCE


class Queries(RecordMetric):
    """Over the attacked inputs, whatever their outcome."""

    definition = DEFINITIONS["queries"]


class Accounts(RecordMetric):
    """That the attacker opened for each attacked input, where a detector bans them."""

    definition = DEFINITIONS["accounts"]


class RPQs(RecordMetric):
    definition = DEFINITIONS["rpqs"]


class SampleDistance(RecordMetric):
    """Of the examples that meet the goal, with or without a certificate."""

    definition = DEFINITIONS["sample_distance"]


class CenterDistance(RecordMetric):
    """Over the certified inputs."""

    definition = DEFINITIONS["center_distance"]


class SignalToNoise(RecordMetric):
    """In decibels, of the examples that meet the goal."""

    definition = DEFINITIONS["snr"]


class FalsePositiveRate(RecordMetric):
    """Of the run's detectors on benign inputs, added up."""

    definition = definitions.FALSE_POSITIVE_RATE


class _Detection(RecordMetric):
    key: str

    def __init__(self, detector: str | None = None, **kwargs: Any) -> None:
        """For the detector of that name, or by default for all together."""
        super().__init__(**kwargs)
        self.definition = definitions.for_detector(detector)[self.key]


class DetectionRate(_Detection):
    """The share of attacked inputs with any flagged query."""

    key = "detection_rate"


class QueriesToDetection(_Detection):
    """Over the detected attacks."""

    key = "queries_to_detection"


class DetectionCoverage(_Detection):
    """The share of queries that were flagged, over the detected attacks."""

    key = "detection_coverage"
