"""Finds the batch size at which the model is fastest, by timing real queries."""

import math
from collections import defaultdict
from statistics import fmean

from cert_lightning.core.errors import require

TRIALS, MOST_TRIALS = 3, 12  # of each size
ENOUGH_SECONDS = 0.1  # for them together. On a busy machine, one short call says little.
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
        self._trials: defaultdict[int, list[float]] = defaultdict(list)

    def rows_of(self, shape: tuple[int, ...]) -> int:
        return self.rows if self.fixed else min(self.rows, max(1, BATCH_VALUES // math.prod(shape)))

    def observe(self, rows: int, seconds: float, values: int = 1) -> None:
        """`values` are those in a row, since clips differ in length."""
        if self._settled or rows != self.rows:
            return
        trials = self._trials[rows]
        trials.append(seconds / (rows * values))
        if len(trials) < (TRIALS if sum(trials) * rows * values >= ENOUGH_SECONDS else MOST_TRIALS):
            return
        if self._cost(rows) < WORTHWHILE_GAIN * self._cost(self._best):
            self._best = rows
        self._settled = rows >= min(4 * self._best, self.most)
        self.rows = self._best if self._settled else min(2 * rows, self.most)

    def back_off(self, rows: int) -> None:
        """A batch of this many did not fit in memory."""
        self.rows, self._settled = max(1, rows // 2), True

    def _cost(self, rows: int) -> float:
        """The seconds for a value, without the slowest call, which may have had to warm up."""
        return fmean(sorted(self._trials[rows])[:-1])
