"""The module that runs an attack in Lightning's predict loop."""

import signal
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Literal

import pytorch_lightning as pl
from tqdm import tqdm

from cert_lightning.attacks import Certifiable
from cert_lightning.data import ImageData
from cert_lightning.defenses import Defense
from cert_lightning.errors import UsageError, require
from cert_lightning.models import Architecture
from cert_lightning.models.loading import resolve
from cert_lightning.query.attack import Attack
from cert_lightning.query.engine import EXAMPLES_A_CLASS, Engine
from cert_lightning.query.episode import Input
from cert_lightning.query.guards import Detector
from cert_lightning.runs.records import RecordStore


class Audit(pl.LightningModule):
    """Attacks one model.

    Args:
        target: A shipped name, a weights file, timm/NAME, or package.module:name for any callable.
        architecture: Needed only for a plain state dict from elsewhere.
        attack: By default the certifiable attack.
        budget: The most queries that the attack may make for one input.
        goal: untargeted, a class to reach, or next for the class after each input's label.
        defenses: Applied to every query, in order.
        detectors: Shown every query of the attack.
        referee_samples: Fresh samples of each certificate that are measured outside the budget.
        rounded: The model accepts only 8-bit pixels, so every query is rounded.
        batch_size: By default the fastest is found.
    """

    progress_bar = True

    def __init__(
        self,
        target: str,
        architecture: str | Architecture | None = None,
        attack: Attack | None = None,
        budget: int = 1000,
        goal: int | Literal["untargeted", "next"] = "untargeted",
        defenses: list[Defense] | None = None,
        detectors: list[Detector] | None = None,
        referee_samples: int = 100,
        rounded: bool = False,
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        self.target = resolve(target, architecture)
        self.attack, self.budget, self.goal = attack or Certifiable(), budget, goal
        self.defenses, self.detectors = defenses or [], detectors or []
        self.referee_samples, self.rounded, self.batch_size = referee_samples, rounded, batch_size

    def prepare(self, data: ImageData, store: RecordStore, seed: int) -> None:
        """Choose the inputs. The model is not queried until the predict loop starts."""
        data.serve(getattr(self.target, "domain", data.domain))
        self.data, self.store, self.seed = data, store, seed
        chosen = [example for example in data.chosen() if example.label != self.goal]
        self.inputs = [
            Input(
                example.id,
                partial(data.domain.read, example.picture),
                example.label,
                self._target_for(example.label),
            )
            for example in chosen
        ]

    def _target_for(self, label: int | None) -> int | None:
        if self.goal != "next":
            return None if self.goal == "untargeted" else self.goal
        if label is None:
            raise UsageError("the goal next needs labelled inputs")
        return (label + 1) % self.data.class_count

    def on_predict_start(self) -> None:
        require(self.trainer.precision == "32-true", "a model is attacked in float32: remove trainer.precision")
        # Lightning's handler only sets a flag that predict never reads. Records are atomic, so dying is safe.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.engine = Engine(
            self.target,
            self.inputs,
            self.data.domain,
            attack=self.attack,
            budget=self.budget,
            seed=self.seed,
            defenses=self.defenses,
            detectors=self.detectors,
            examples=lru_cache(16)(partial(self.data.images_of, count=EXAMPLES_A_CLASS)),
            referee_samples=self.referee_samples,
            rounded=self.rounded,
            batch_size=self.batch_size,
        )
        if self.trainer.is_global_zero:
            self.store.require_same_answer(self.engine.probe.answer)
        self.trainer.strategy.barrier()

    def predict_dataloader(self) -> Iterator[list[int]]:
        """One step with this process's whole share, as positions: an input is read when its attack starts."""
        return iter([list(range(self.global_rank, len(self.inputs), self.trainer.world_size))])

    def predict_step(self, share: list[int]) -> None:
        pending = [self.inputs[index] for index in share if self.inputs[index].id not in self.store]
        quiet = not (self.progress_bar and self.trainer.is_global_zero)
        records = self.engine.run(pending)
        for record in tqdm(
            records, "Attacking", len(share), initial=len(share) - len(pending), unit="input", disable=quiet
        ):
            self.store.write(record)

    def on_predict_end(self) -> None:
        self.trainer.strategy.barrier()
