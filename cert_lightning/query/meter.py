"""The cap on a whole run's queries, which holds across resumes and processes."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import filelock

from cert_lightning.core.errors import IncompleteError, require
from cert_lightning.core.files import check_format, write_atomically

FORMAT = 1


class Meter:
    """Every row is charged before it is sent, a retry too. With a `path` the count is shared, and survives a kill."""

    def __init__(self, limit: int | None, path: Path | None = None, at_least: int = 0) -> None:
        self.limit, self.path, self.spent = limit, path, at_least
        self._lock = threading.Lock()

    def left(self) -> float:
        with self._current():
            return float("inf") if self.limit is None else self.limit - self.spent

    def charge(self, rows: int) -> None:
        with self._current():
            message = f"the run has made {self.spent:,} of its max_queries of {self.limit or 0:,}: raise that to go on"
            require(self.limit is None or self.spent + rows <= self.limit, message, IncompleteError)
            self.spent += rows
            if self.path:
                write_atomically(self.path, json.dumps({"format": FORMAT, "queries": self.spent}), durable=False)

    @contextmanager
    def _current(self) -> Iterator[None]:
        shared = filelock.FileLock(self.path.with_name(".meter-lock")) if self.path else None
        with self._lock, shared.acquire(poll_interval=0.002) if shared else nullcontext():
            if self.path and self.path.exists():
                stored = json.loads(self.path.read_bytes())
                check_format(stored["format"], FORMAT, self.path)
                self.spent = max(self.spent, stored["queries"])
            yield
