"""Targets that make a decision out of another target's outputs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cert_lightning.core.errors import require
from cert_lightning.models.identity import Model
from cert_lightning.targets.base import Fault, Target
from cert_lightning.targets.loading import named_target
from cert_lightning.targets.local import as_target
from cert_lightning.targets.outputs import as_rows

PASSED_ON = ("largest_batch", "concurrency", "abstains", "version", "retries", "remote", "rounded", "overhead_share")


class Wrapping(Target):
    """Runs as the inner target does."""

    output = "logits"

    def __init__(self, inner: Model | Target) -> None:
        self.inner = as_target(inner)
        vars(self).update({name: getattr(self.inner, name) for name in PASSED_ON})

    def predict(self, batch: Tensor) -> Any:
        return self.inner.predict(batch)

    def fault(self, error: Exception) -> Fault:
        return self.inner.fault(error)

    def to(self, device: torch.device) -> None:
        self.inner.to(device)

    def variants(self) -> Iterator[None]:
        for _ in self.inner.variants():
            self.device = self.inner.device
            yield

    def use_faster_copy(self, wanted: bool) -> bool:
        return self.inner.use_faster_copy(wanted)

    @contextmanager
    def serving(self) -> Iterator[None]:
        with self.inner.serving(), super().serving():
            yield


class Tag(Wrapping):
    """Answers 1 if one score is above a threshold, and else 0: for a single sigmoid, or one tag of many.

    Args:
        model: A target or a callable, or its name.
        tag: The score's number or name. A model with a single score needs none.
        threshold: On the scale of probabilities.
        logits: The model returns logits, to which no sigmoid has been applied.
    """

    def __init__(
        self, model: str | Target | Model, tag: int | str | None = None, threshold: float = 0.5, logits: bool = False
    ) -> None:
        super().__init__(named_target(model) if isinstance(model, str) else model)
        names = list(self.inner.classes or ())
        require(0 < threshold < 1, f"the threshold must lie between 0 and 1, not {threshold}")
        require(not isinstance(tag, str) or tag in names, f"the model declares no class named {tag!r}")
        self.column = names.index(tag) if isinstance(tag, str) else tag
        self.tag, self.threshold, self.logits, self.domain = tag, threshold, logits, self.inner.domain
        self.classes = (f"not {tag}", tag) if isinstance(tag, str) else ("no", "yes")

    def identity(self) -> dict[str, Any]:
        return self.inner.identity() | {"tag": self.tag, "threshold": self.threshold}

    def check(self, returned: Any, rows: int) -> Tensor:
        scores = as_rows(returned, rows, self.inner.classes, hidden=-math.inf if self.logits else 0)
        require(self.column is not None or scores.shape[1] == 1, f"name a tag: the model has {scores.shape[1]} scores")
        require(0 <= (self.column or 0) < scores.shape[1], f"the model has no score number {self.column}")
        score = scores[:, self.column or 0]
        require(self.logits or not ((score < 0) | (score > 1)).any(), "the scores are not probabilities: set logits")
        excess = (score if self.logits else score.logit()) - math.log(self.threshold / (1 - self.threshold))
        return torch.stack([-excess, excess], 1) / 2
