"""The module that runs an audit in Lightning's predict loop."""

import signal
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import pytorch_lightning as pl
import torch.distributed
from tqdm import tqdm

from cert_lightning.attacks import Certifiable
from cert_lightning.core.errors import IncompleteError, UsageError, require
from cert_lightning.data import Data
from cert_lightning.data.base import BENIGN_INPUTS, Example
from cert_lightning.defenses import Defense
from cert_lightning.detectors import Detector
from cert_lightning.folders.reading import outlines
from cert_lightning.folders.records import RecordStore
from cert_lightning.folders.results import write_results
from cert_lightning.folders.run import RunFolder
from cert_lightning.loggers import tracking
from cert_lightning.metrics.summary import summarise
from cert_lightning.metrics.verdict import check_requirement
from cert_lightning.models import Architecture
from cert_lightning.query.attack import Attack
from cert_lightning.query.benign import Benign
from cert_lightning.query.engine import EXAMPLES_A_CLASS
from cert_lightning.query.episode import Input
from cert_lightning.query.settings import Settings
from cert_lightning.runs.audit import Audit, Process
from cert_lightning.runs.calibration import target_for
from cert_lightning.targets import Target, named_target

LONGEST_WAIT = timedelta(days=20)  # for the slowest process. Lightning's barrier gives up after half an hour.


class AuditModule(pl.LightningModule):
    """Attacks one model.

    Args:
        target: A shipped name, a weights file, a hub name, package.module:name for any callable, or a Target.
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
        top_k: The model counts as right while the true label is among so many of its best.
        max_queries: Stop before the whole run, over all resumes and processes, sends more rows than this.
    """

    progress_bar = True

    def __init__(
        self,
        target: str | Target,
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
        top_k: int | None = None,
        max_queries: int | None = None,
    ) -> None:
        super().__init__()
        require(benign is None or benign > 0, f"model.benign must be at least 1, not {benign}")
        self.target = named_target(target, architecture, enlarge_from)
        self.goal, self.benign, self.threshold = goal, benign or BENIGN_INPUTS, threshold
        self.settings = partial(
            Settings,
            attack=attack or Certifiable(),
            budget=budget,
            defenses=defenses or [],
            detectors=detectors or [],
            referee_samples=referee_samples,
            rounded=rounded,
            batch_size=batch_size,
            top_k=top_k,
            max_queries=max_queries,
        )

    def run(self, trainer: pl.Trainer, data: Data, folder: RunFolder) -> None:
        """It resumes by itself, as long as the settings, the model and the data are the same."""
        self.folder, self.audit = folder.path, self._audit(data, int(folder.config["seed_everything"]))
        if (required := folder.config.get("require")) is not None:
            check_requirement(required, self.audit.settings.attack.epsilon, self.audit.settings.budget)
        if not trainer.is_global_zero:
            with suppress(IncompleteError):  # the first process reports it
                trainer.predict(self, return_predictions=False)
            return
        with folder.claim(**self.audit.contents()), tracking.tracked(trainer.loggers, folder):
            trainer.predict(self, return_predictions=False)
            records = list(outlines(folder.path))
            missing = len(self.audit.inputs) - len(records)
            require(not missing, f"{missing} inputs have no record in {folder.path}: all processes must share it")
            write_results(folder.path, records, summary := summarise(records, required=required))
            tracking.log_results(trainer.loggers, folder, records, summary)

    def on_predict_start(self) -> None:
        require(self.trainer.precision == "32-true", "a model is attacked in float32: remove trainer.precision")
        signal.signal(signal.SIGTERM, self._stop)  # Lightning's handler only sets a flag that predict never reads
        self.audit.target.to(self.trainer.strategy.root_device)

    def predict_dataloader(self) -> Iterator[int]:
        """One step for this process's whole share: an input is read when its attack starts."""
        return iter([self.global_rank])

    def predict_step(self, rank: int) -> None:
        process, store = Process(), RecordStore(self.folder)
        if self.trainer.world_size > 1:
            group = torch.distributed.new_group(backend="gloo", timeout=LONGEST_WAIT)
            process = Process(rank, self.trainer.world_size, partial(_gather, group))
        finished = [store.is_final(item.id) for item in self.audit.inputs]
        share, quiet = finished[rank :: process.size], rank > 0 or not self.progress_bar
        progress = tracking.Progress(self.trainer.loggers, sum(finished))
        records = self.audit.run(self.folder, process)
        for record in tqdm(records, "Attacking", len(share), initial=sum(share), unit="input", disable=quiet, delay=1):
            progress.log(record)

    def _audit(self, data: Data, seed: int) -> Audit:
        """Only a threshold that must be calibrated makes queries before the predict loop."""
        settings = self.settings(seed=seed)
        target, calibration, overhead = target_for(self.target, data, self.threshold)
        names, architecture = data.class_names(), getattr(target.network, "architecture", None)
        names_fit = names and getattr(architecture, "classes", len(names)) == len(names)
        return Audit(
            target=target,
            inputs=[self._input(data, example) for example in data.chosen() if example.label != self.goal],
            domain=data.domain,
            settings=settings,
            benign=data.benign(self.benign) if settings.detectors else Benign(),
            class_names=target.classes or (names if names_fit else None),
            labelled_classes=len(names) if names and data.chosen()[0].label is not None else None,
            calibration=calibration,
            overhead=overhead,
        )

    def _input(self, data: Data, example: Example) -> Input:
        target = None if self.goal == "untargeted" else self.goal
        if target == "next":
            if example.label is None:
                raise UsageError("the goal next needs labelled inputs")
            target = (example.label + 1) % data.class_count
        examples = partial(data.starting_points, example, target, EXAMPLES_A_CLASS)
        read = partial(data.domain.read, example.source)
        return Input(example.id, read, example.label, target, examples, partial(data.attached, example))

    def _stop(self, number: int, _: object) -> None:
        """End the processes that this one started, and then itself. Records are atomic, so that is safe."""
        if launcher := self.trainer.strategy.launcher:
            launcher.kill(number)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _gather(group: Any, message: str) -> list[str]:
    messages = [""] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(messages, message, group)
    return messages
