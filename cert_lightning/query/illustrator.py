"""Keeps what the report's pictures of one input need."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cert_lightning.certify.goal import Goal
from cert_lightning.core.arrays import Values
from cert_lightning.query.record import Record
from cert_lightning.targets.outputs import labels_of

SNAPSHOTS = 5
SPACING = 2  # each snapshot comes after this many times the queries of the last
TOP_CLASSES = 10


class Illustrator:
    def __init__(self, record: Record, goal: Goal) -> None:
        self.record, self.goal = record, goal

    def observe(self, queries: Values, labels: Iterable[tuple[int, int]], earlier: int) -> None:
        """Keep the first query that met the goal, and the latest few. Row 0 would have followed `earlier` queries."""
        record, counts = self.record, self.record.progress_queries
        row = max((row for row, label in labels if self.goal.is_met(label)), default=None)
        if row is None or (counts and earlier + row + 1 < SPACING * counts[-1]):
            return
        snapshots = [] if record.progress is None else list(record.progress)
        if len(counts) == SNAPSHOTS:
            del snapshots[1], counts[1]
        record.progress = torch.stack([*snapshots, torch.as_tensor(queries[row]).cpu()])
        counts.append(earlier + row + 1)

    def keep_samples(self, outputs: list[Tensor]) -> None:
        if outputs and outputs[0].ndim == 2:
            scores = torch.cat(outputs)
            self.record.sample_successes = self.goal.met(labels_of(scores))
            scores = scores.nan_to_num(0, 0, 0)
            self.record.sample_scores = scores[:, scores.mean(0).argsort(descending=True)[:TOP_CLASSES]]
