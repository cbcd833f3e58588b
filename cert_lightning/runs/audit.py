"""The module that runs an attack in Lightning's predict loop."""

import signal
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import pytorch_lightning as pl
import torch.distributed
from tqdm import tqdm

from cert_lightning.attacks import Certifiable
from cert_lightning.data import Data, SpeechData
from cert_lightning.data.base import Example
from cert_lightning.defenses import Defense
from cert_lightning.detectors import Detector
from cert_lightning.errors import UsageError, require
from cert_lightning.models import Architecture, Verifier
from cert_lightning.models.loading import resolve
from cert_lightning.models.verifier import Calibration
from cert_lightning.query.attack import Attack
from cert_lightning.query.benign import Benign
from cert_lightning.query.engine import EXAMPLES_A_CLASS, Engine
from cert_lightning.query.episode import Input
from cert_lightning.runs import tracking
from cert_lightning.runs.calibration import calibrate_on
from cert_lightning.runs.records import RecordStore

BENIGN_INPUTS = 4000
LONGEST_WAIT = timedelta(days=20)  # for the slowest process. Lightning's barrier gives up after half an hour.


class Audit(pl.LightningModule):
    """Attacks one model.

    Args:
        target: A shipped name, a weights file, a hub name, or package.module:name for any callable.
        architecture: Needed only for a plain state dict from elsewhere.
        attack: By default the certifiable attack.
        budget: The most queries that the attack may make for one input.
        goal: untargeted, a class to reach, or next for the class after each input's label.
        defenses: Applied to every query, in order.
        detectors: Shown every query of the attack.
        benign: The most test inputs on which detectors are filled, calibrated and measured. By default 4,000.
        threshold: For speech, the cosine above which a speaker is accepted. By default stored, or else calibrated.
        enlarge_from: Attack images of this side, which the target enlarges to its own.
        referee_samples: Fresh samples of each certificate that are measured outside the budget.
        rounded: The model accepts only 8-bit pixels or 16-bit audio, so every query is rounded.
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
        benign: int | None = None,
        threshold: float | None = None,
        enlarge_from: int | None = None,
        referee_samples: int = 100,
        rounded: bool = False,
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        require(benign is None or benign > 0, f"model.benign must be at least 1, not {benign}")
        self.target = resolve(target, architecture, enlarge_from)
        self.attack, self.budget, self.goal = attack or Certifiable(), budget, goal
        self.defenses, self.detectors, self.benign = defenses or [], detectors or [], benign or BENIGN_INPUTS
        self.referee_samples, self.rounded, self.batch_size = referee_samples, rounded, batch_size
        self.threshold, self.calibration_rows = threshold, 0
        self.calibration: Calibration | None = None

    def prepare(self, data: Data, store: RecordStore, seed: int) -> None:
        """Choose the inputs. Only a threshold that must be calibrated makes queries before the predict loop."""
        data.serve(getattr(self.target, "domain", data.domain))
        self.data, self.store, self.seed = data, store, seed
        self.inputs = [self._input(example) for example in data.chosen() if example.label != self.goal]
        if isinstance(data, SpeechData):
            self.target = self._verifier(data)
        else:
            require(self.threshold is None, "model.threshold is for speech: a detector has its own")

    def _input(self, example: Example) -> Input:
        read, target = self.data.domain.read, self._target_for(example.label)
        return Input(
            example.id,
            partial(read, example.source),
            example.label,
            target,
            partial(self.data.starting_points, example, target, EXAMPLES_A_CLASS),
            partial(read, example.enrolment) if example.enrolment else None,
        )

    def _target_for(self, label: int | None) -> int | None:
        if self.goal != "next":
            return None if self.goal == "untargeted" else self.goal
        if label is None:
            raise UsageError("the goal next needs labelled inputs")
        return (label + 1) % self.data.class_count

    def _verifier(self, data: SpeechData) -> Verifier:
        if self.threshold is None and isinstance(self.target, Verifier):
            return self.target
        encoder = self.target.inner if isinstance(self.target, Verifier) else self.target
        if self.threshold is None:
            self.calibration = getattr(encoder, "calibration", None)
            if self.calibration is None:
                self.calibration, self.calibration_rows = calibrate_on(encoder, data)
        return Verifier(encoder, threshold=self.calibration.threshold if self.calibration else self.threshold)

    def on_predict_start(self) -> None:
        require(self.trainer.precision == "32-true", "a model is attacked in float32: remove trainer.precision")
        signal.signal(signal.SIGTERM, self._stop)  # Lightning's handler only sets a flag that predict never reads
        if self.trainer.world_size > 1:
            self.patient_group: Any = torch.distributed.new_group(backend="gloo", timeout=LONGEST_WAIT)
        self.engine = Engine(
            self.target,
            self.inputs,
            self.data.domain,
            attack=self.attack,
            budget=self.budget,
            seed=self.seed,
            defenses=self.defenses,
            detectors=self.detectors,
            benign=self.data.benign(self.benign) if self.detectors else Benign(),
            referee_samples=self.referee_samples,
            rounded=self.rounded,
            batch_size=self.batch_size,
            overhead=self.calibration_rows,
        )
        if self.trainer.is_global_zero:
            self.store.require_same_answer(self.engine.probe.answer)
        self._wait_for_all()

    def predict_dataloader(self) -> Iterator[list[int]]:
        """One step with this process's whole share, as positions: an input is read when its attack starts."""
        return iter([list(range(self.global_rank, len(self.inputs), self.trainer.world_size))])

    def predict_step(self, share: list[int]) -> None:
        pending = [self.inputs[index] for index in share if self.inputs[index].id not in self.store]
        done, quiet = len(share) - len(pending), not (self.progress_bar and self.trainer.is_global_zero)
        progress = tracking.Progress(self.trainer.loggers, sum(item.id in self.store for item in self.inputs))
        for record in tqdm(
            self.engine.run(pending), "Attacking", len(share), initial=done, unit="input", disable=quiet
        ):
            self.store.write(record)
            progress.log(record)

    def on_predict_end(self) -> None:
        self._wait_for_all()

    def _stop(self, number: int, _: object) -> None:
        """End the processes that this one started, and then itself. Records are atomic, so that is safe."""
        if launcher := self.trainer.strategy.launcher:
            launcher.kill(number)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def _wait_for_all(self) -> None:
        if self.trainer.world_size > 1:
            torch.distributed.barrier(self.patient_group)
