"""What is the same for every input of an audit, whichever way it is started."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cert_lightning.core.errors import require
from cert_lightning.query.attack import Attack
from cert_lightning.query.guards import Defense, Detector, check_guards


@dataclass(frozen=True, kw_only=True)
class Settings:
    attack: Attack
    budget: int = 1000
    seed: int = 0
    defenses: Sequence[Defense] = ()
    detectors: Sequence[Detector] = ()
    referee_samples: int = 100
    rounded: bool = False  # whether the model accepts only what a file can hold
    batch_size: int | None = None
    top_k: int | None = None  # the model is right while the true label is among so many
    max_queries: int | None = None  # rows for the whole run, overhead and retries included

    def __post_init__(self) -> None:
        attack: Any = self.attack
        require(isinstance(attack, Attack), f"attack must be an instance such as Certifiable(), not {attack!r}")
        for name, least in {"budget": 1, "referee_samples": 0, "seed": -math.inf}.items():
            value = getattr(self, name)
            require(hasattr(value, "__float__") and value % 1 == 0, f"the {name} must be a whole number, not {value!r}")
            require(value >= least, f"the {name} must be at least {least}, not {value}")
            object.__setattr__(self, name, int(value))
        for name in ("top_k", "max_queries"):
            require(getattr(self, name) is None or getattr(self, name) > 0, f"{name} must be at least 1")
        check_guards(self.defenses, self.detectors)
