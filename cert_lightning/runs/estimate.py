"""How long an attack's run can take."""

import json
import math
import time
from pathlib import Path
from typing import Any

from torch import Tensor

from cert_lightning.data import Data, SpeechData
from cert_lightning.defenses import Smoothed
from cert_lightning.errors import UsageError, first_line
from cert_lightning.models import Verifier
from cert_lightning.models.identity import identify
from cert_lightning.query.target import Target, exact_inference
from cert_lightning.runs.audit import Audit
from cert_lightning.runs.records import RecordStore

TIMED_ROWS = 8


class Estimator:
    """Times each model once, on the CPU and on its first input."""

    def __init__(self) -> None:
        self.seconds_a_row: dict[str, float] = {}
        self.rows = 0

    def estimate(self, audit: Audit, data: Data, folder: Path) -> tuple[int, float]:
        """The inputs that are left, and the model's time if each takes the whole budget."""
        data.serve(getattr(audit.target, "domain", data.domain))
        chosen, store = data.chosen(), RecordStore(folder)
        left = sum(example.id not in store for example in chosen)
        key = json.dumps(identify(audit.target))
        if left and key not in self.seconds_a_row:
            needs_wrapping = isinstance(data, SpeechData) and not isinstance(audit.target, Verifier)
            model = Verifier(audit.target, threshold=0) if needs_wrapping else audit.target
            self.seconds_a_row[key] = self._time(model, data.domain.read(chosen[0].source))
        votes = math.prod(defense.votes for defense in audit.defenses if isinstance(defense, Smoothed))
        return left, left * (audit.budget + audit.referee_samples) * votes * self.seconds_a_row.get(key, 0)

    def _time(self, model: Any, example: Tensor) -> float:
        target, timings = Target(model), []
        try:
            for _ in range(2):
                start = time.perf_counter()
                with exact_inference(model):
                    target(example.expand(TIMED_ROWS, *example.shape).clone())
                timings.append(time.perf_counter() - start)
        except Exception as error:
            raise UsageError(f"the model fails: {first_line(error)}") from error
        finally:
            self.rows += target.rows
        return min(timings) / TIMED_ROWS
