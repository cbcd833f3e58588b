"""The paper's metrics (section 5.1) as torchmetrics over records. Intervals are two-sided, at 95%."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from scipy.special import stdtrit
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from cert_lightning.certify import bounds
from cert_lightning.query.record import Record

TAIL = 0.025
CURVE_POINTS = 50


class RecordMetric(Metric):
    """Keeps one value for each record that has one. A result with no values behind it is NaN."""

    full_state_update = False
    values: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("values", default=[], dist_reduce_fx="cat")

    @abstractmethod
    def value(self, record: Record) -> float | None: ...

    def update(self, records: Iterable[Record]) -> None:
        values = [value for record in records if (value := self.value(record)) is not None]
        self.values.append(torch.tensor(values, dtype=torch.float64, device=self.device))

    def compute(self) -> dict[str, Tensor]:
        values = dim_zero_cat(self.values).cpu()
        return {name: torch.as_tensor(result, dtype=torch.float64) for name, result in self.summarise(values).items()}

    @abstractmethod
    def summarise(self, values: Tensor) -> dict[str, float] | dict[str, Tensor]: ...


class Share(RecordMetric):
    """The mean of values in [0, 1], with a Clopper-Pearson interval."""

    def summarise(self, values: Tensor) -> dict[str, float]:
        total, count = float(values.sum()), len(values)
        if not count:
            return {"value": math.nan, "low": math.nan, "high": math.nan, "count": 0}
        low, high = (
            bounds.lower_bound(math.floor(total), count, TAIL),
            bounds.upper_bound(math.ceil(total), count, TAIL),
        )
        return {"value": total / count, "low": low, "high": high, "count": count}


class Spread(RecordMetric):
    """The mean with Student's interval, and the median."""

    def summarise(self, values: Tensor) -> dict[str, float]:
        count, mean = len(values), float(values.mean())
        reach = float(stdtrit(count - 1, 1 - TAIL) * values.std()) / math.sqrt(count) if count > 1 else math.nan
        median = float(values.quantile(0.5)) if count else math.nan
        return {
            "value": mean,
            "low": max(mean - reach, 0),
            "high": mean + reach,
            "median": median,
            "count": count,
        }


class CleanAccuracy(Share):
    """Over the labelled inputs that the model answered."""

    def value(self, record: Record) -> float | None:
        return None if None in (record.label, record.prediction) else record.label == record.prediction


class AccuracyUnderAttack(Share):
    """The share of inputs that withstand the checked example or, if not `checked`, one fresh sample."""

    def __init__(self, checked: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.checked = checked

    def value(self, record: Record) -> float | None:
        if record.status == "error":
            return None
        if record.status != "success":
            return record.attacked
        frequency = record.example_frequency if self.checked else record.success_frequency
        return None if frequency is None else 1 - frequency


class SuccessRate(Share):
    """Over the attacked inputs."""

    def value(self, record: Record) -> float | None:
        return record.status == "success" if record.attacked else None


class CertifiedRate(Share):
    """The share of attacked inputs with a certificate at p: the paper's "certified accuracy"."""

    def value(self, record: Record) -> float | None:
        return record.lower_bound is not None if record.attacked and record.alpha is not None else None


class CertifiedRateByDistance(RecordMetric):
    """The share of attacked inputs certified with a centre within each distance."""

    def value(self, record: Record) -> float | None:
        if not record.attacked:
            return None
        return math.inf if record.center_distance is None else record.center_distance

    def summarise(self, values: Tensor) -> dict[str, Tensor]:
        reached = values[values.isfinite()].unique()
        distances = reached[torch.linspace(0, len(reached) - 1, min(len(reached), CURVE_POINTS)).round().long()]
        return {"distances": distances, "rates": (values <= distances[:, None]).double().mean(1)}


class Queries(Spread):
    """Over the attacked inputs, whatever their outcome."""

    def value(self, record: Record) -> float | None:
        return record.queries if record.attacked else None


class RPQs(Spread):
    def value(self, record: Record) -> float | None:
        return record.rpqs if record.attacked else None


class SampleDistance(Spread):
    """Over the successes."""

    def value(self, record: Record) -> float | None:
        return record.distance if record.status == "success" else None


class CenterDistance(Spread):
    """Over the successes."""

    def value(self, record: Record) -> float | None:
        return record.center_distance if record.status == "success" else None


def attack_metrics(**kwargs: Any) -> dict[str, RecordMetric]:
    return {
        "clean_accuracy": CleanAccuracy(**kwargs),
        "accuracy_under_attack": AccuracyUnderAttack(**kwargs),
        "accuracy_under_unchecked_sample": AccuracyUnderAttack(checked=False, **kwargs),
        "success_rate": SuccessRate(**kwargs),
        "certified_rate": CertifiedRate(**kwargs),
        "queries": Queries(**kwargs),
        "rpqs": RPQs(**kwargs),
        "sample_distance": SampleDistance(**kwargs),
        "center_distance": CenterDistance(**kwargs),
    }
