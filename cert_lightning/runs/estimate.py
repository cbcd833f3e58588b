"""How long an attack's run can take."""

import json
import math
import time
from pathlib import Path

from torch import Tensor

from cert_lightning.data import Data, SpeechData
from cert_lightning.domains.base import Domain
from cert_lightning.folders.records import RecordStore
from cert_lightning.query.checks import connected
from cert_lightning.query.scheduler import ask
from cert_lightning.runs.calibration import target_for
from cert_lightning.runs.lightning import AuditModule
from cert_lightning.targets import Target

TIMED_ROWS = 8


class Estimator:
    """Times each model once, on the CPU and on its first input. A service is not called."""

    def __init__(self) -> None:
        self.seconds_a_row: dict[str, float] = {}
        self.rows = 0

    def estimate(self, module: AuditModule, data: Data, folder: Path) -> tuple[int, float]:
        """The inputs that are left, and the model's time if each takes the whole budget."""
        settings, store = module.settings(), RecordStore(folder)
        target, *_ = target_for(module.target, data, 0 if isinstance(data, SpeechData) else None)
        left, key = sum(not store.is_final(example.id) for example in data.chosen()), json.dumps(target.identity())
        if left and not target.remote and key not in self.seconds_a_row:
            self.seconds_a_row[key] = self._time(target, data.domain.read(data.chosen()[0].source), data.domain)
        votes = math.prod(defense.votes for defense in settings.defenses)
        return left, left * (settings.budget + settings.referee_samples) * votes * self.seconds_a_row.get(key, 0)

    def _time(self, target: Target, example: Tensor, domain: Domain) -> float:
        with connected(target, example, domain, min(TIMED_ROWS, target.largest_batch or TIMED_ROWS)) as connection:
            start = time.perf_counter()
            ask(connection, example.expand(TIMED_ROWS, *example.shape))
            self.rows += connection.rows
            return (time.perf_counter() - start) / TIMED_ROWS
