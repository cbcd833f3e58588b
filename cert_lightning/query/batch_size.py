"""Finds the batch size at which the model is fastest, by timing real queries."""

import math
from collections import defaultdict

from cert_lightning.core.errors import require

TRIALS = 3
WORTHWHILE_GAIN = 0.97
LARGEST = 1024
BATCH_VALUES = 2**23


class BatchSize:
    """Doubles from 2 until two doublings bring nothing, then returns to the best. A given size stays."""

    def __init__(self, fixed: int | None = None, largest: int | None = None) -> None:
        require(fixed is None or fixed > 0, f"the batch size must be at least 1, not {fixed}")
        require((fixed or 0) <= (largest or fixed or 0), f"the target takes batches of {largest} at most, not {fixed}")
        self.fixed, self.most = fixed, fixed or largest or LARGEST
        self.rows = self._best = fixed or min(2, self.most)
        self._settled = fixed is not None
        self._seconds_a_row: defaultdict[int, list[float]] = defaultdict(list)

    def rows_of(self, shape: tuple[int, ...]) -> int:
        return self.rows if self.fixed else min(self.rows, max(1, BATCH_VALUES // math.prod(shape)))

    def observe(self, rows: int, seconds: float) -> None:
        if self._settled or rows != self.rows:
            return
        timings = self._seconds_a_row
        timings[rows].append(seconds / rows)
        if len(timings[rows]) < TRIALS:
            return
        if min(timings[rows]) < WORTHWHILE_GAIN * min(timings[self._best]):
            self._best = rows
        self._settled = rows >= min(4 * self._best, self.most)
        self.rows = self._best if self._settled else min(2 * rows, self.most)

    def back_off(self, rows: int) -> None:
        """A batch of this many did not fit in memory."""
        self.rows, self._settled = max(1, rows // 2), True
