"""Model extraction: a copy that learns from nothing but the target's answers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, TensorDataset

from cert_lightning.attacks import jacobian
from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.core.errors import UsageError, require
from cert_lightning.core.streams import digest, stream
from cert_lightning.data.base import BENIGN_INPUTS, Data, Example
from cert_lightning.data.batches import NO_LABEL, random_flip, random_shift
from cert_lightning.data.images import ImageData
from cert_lightning.defenses.aaa import as_logits
from cert_lightning.folders import extraction as report
from cert_lightning.folders.run import RunFolder
from cert_lightning.models import Architecture
from cert_lightning.models.heads import set_classes
from cert_lightning.models.inference import evaluating
from cert_lightning.query.benign import Benign
from cert_lightning.query.guards import Defense, Detector, check_guards
from cert_lightning.targets import Target, named_target
from cert_lightning.targets.outputs import labels_of
from cert_lightning.training.base import Learner
from cert_lightning.training.victim import Victim

CHUNK = 128  # queries that are sent and stored together, and so the most that an interruption can waste


class Extraction(Learner):
    """Each epoch is a round: it doubles the queries made, up to the budget, and trains the copy on all answers.

    Args:
        target: A shipped name, a weights file, a hub name, package.module:name for any callable, or a Target.
        target_architecture: Needed only if the target is a plain state dict. `architecture` is the copy's.
        method: Where the queries after the first round come from: steps along the copy's gradient, or more images.
        seeds: The most images of the data to ask about in the first round.
        budget: The most queries.
        step_size: Of the Jacobian methods, in l-infinity.
        steps: Batches in a round. The learning rate's schedule starts again in each.
        labels_only: Use no scores, even if the target gives them.
        defenses: Applied to every query, in order.
        detectors: Shown every query.
        benign: The most test inputs on which detectors are filled, calibrated and measured.
        max_queries: Stop before the run, over all resumes and with its overhead, sends more rows than this.
    """

    monitor = "round"  # the latest: the attacker has no other answers by which to choose
    pixels: Tensor  # of all queries so far
    outputs: Tensor

    def __init__(
        self,
        target: str | Target,
        target_architecture: str | Architecture | None = None,
        method: Literal["jacobian", "top-3", "natural"] = "natural",
        seeds: int = 1000,
        budget: int = 16_000,
        step_size: float = 0.1,
        steps: int = 1000,
        labels_only: bool = False,
        defenses: list[Defense] | None = None,
        detectors: list[Detector] | None = None,
        benign: int = BENIGN_INPUTS,
        max_queries: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        counts = {"seeds": seeds, "budget": budget, "step_size": step_size, "steps": steps, "benign": benign}
        for name, value in (counts | {"max_queries": max_queries}).items():
            require(value is None or value > 0, f"model.{name} must be positive, not {value}")
        require(method in ("jacobian", "top-3", "natural"), f"the method is jacobian, top-3 or natural, not {method}")
        check_guards(defenses := defenses or [], detectors := detectors or [])
        self.victim = Victim(named_target(target, target_architecture), defenses, detectors, budget, max_queries)
        self.method, self.seeds, self.step_size, self.steps = method, seeds, step_size, steps
        self.labels_only, self.benign = labels_only, benign
        self.rounds = 0  # whose queries have been made

    def adapt(self, data: Data) -> None:
        """The copy takes images of the target's size."""
        data.serve(self.victim.target.domain or data.domain)
        super().adapt(data)

    def study(self, data: Data, folder: RunFolder) -> None:
        if not isinstance(data, ImageData):
            raise UsageError("extraction takes images, from a data module such as ImageFolder")
        data.serve(self.network.domain)
        data.prepare_for(self.victim.target)
        data.seen |= self.network.trained_on
        self.data, self.folder, self.seed = data, folder.path, int(folder.config["seed_everything"])

    def setup(self, stage: str) -> None:
        require(self.trainer.world_size == 1, "an extraction is one user's queries: set trainer.devices to 1")
        data, victim, is_fit = self.data, self.victim, stage == "fit"
        examples = data.training_split[0] if is_fit else data.chosen()
        require(examples, f"{data.root} has too few images to train on")
        victim.target.to(self.trainer.strategy.root_device)
        victim.detectors = victim.detectors if is_fit else []  # a test makes none of the attacker's queries
        benign = data.benign(self.benign) if victim.detectors else Benign()
        if is_fit and victim.target.remote:
            print(f"This takes up to {victim.budget:,} queries, and {len(data.training_split[1]):,} to validate.")
        victim.connect(self._read(examples[:1])[0], data.domain, benign, self.seed, self.folder if is_fit else None)
        if is_fit and (classes := victim.connection.classes):
            set_classes(self.network, list(victim.target.classes or map(str, range(classes))))

    def train_dataloader(self) -> DataLoader[Any]:
        """It only counts the steps, since what there is to learn from grows."""
        return DataLoader(range(self.steps), batch_size=None)  # type: ignore[arg-type]

    def val_dataloader(self) -> DataLoader[Any]:
        return self._held_out(self.data.training_split[1])

    def test_dataloader(self) -> DataLoader[Any]:
        return self._held_out(self.data.chosen())

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.optimization.optimizer(self.network.parameters())
        steps = math.ceil(self.steps / self.trainer.accumulate_grad_batches)
        (rate,) = self.optimization.scheduler(optimizer, steps, steps).lr_lambdas
        scheduler = LambdaLR(optimizer, lambda step: rate(step % steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._catch_up()

    def on_validation_start(self) -> None:
        if not self.trainer.sanity_checking:
            self._catch_up()

    def training_step(self, batch: Any) -> Tensor:
        rows = self.answered[torch.randint(len(self.answered), (self.data.batch_size,))]
        pixels, augmentation = self.pixels[rows], self.data.augmentation
        pixels = random_shift(pixels, pixels.shape[-1] // 8) if augmentation.smallest_crop else pixels
        pixels = random_flip(pixels) if augmentation.flip else pixels
        return super().training_step((pixels.to(self.device) / 255, self.outputs[rows].to(self.device)))

    def loss(self, images: Tensor, outputs: Tensor) -> Tensor:
        has_scores = outputs.ndim == 2 and not self.labels_only
        answers = as_logits(outputs).nan_to_num().softmax(1) if has_scores else labels_of(outputs)
        return F.cross_entropy(self.network(images), answers)

    def measure(self, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        own = self.network(pixels / 255).argmax(1)
        pairs = zip(("accuracy", "agreement"), labels.T, strict=True)
        return {name: (own == theirs)[theirs >= 0] for name, theirs in pairs if (theirs >= 0).any()}

    def on_validation_epoch_end(self) -> None:
        record = self.victim.record()
        self.log_dict({"val/round": self.rounds, "val/queries": record.queries, "val/accounts": record.accounts or 1})

    def on_validation_end(self) -> None:
        if not self.trainer.sanity_checking:
            logged = self.trainer.callback_metrics
            shares = {name: float(logged[key]) for name in report.SHARES if (key := f"val/{name}") in logged}
            report.write_round(self.folder, self.rounds, self.victim.record(), shares)

    def on_train_end(self) -> None:
        print(report.text(self.folder))

    def _catch_up(self) -> None:
        """Make this round's queries. After a resume, read the earlier rounds back first."""
        while self.rounds <= self.current_epoch:
            self._query_round()
            self.rounds += 1

    def _query_round(self) -> None:
        start, available = self.victim.ledger.queries, len(self.data.training_split[0])
        end = min(2 * start or min(self.seeds, available), self.victim.budget)
        end = min(end, available) if self.method == "natural" else end
        chunks = [(self.pixels, self.outputs)] if start else []
        for first in range(start, end, CHUNK):
            chunks.append(self.victim.query(partial(self._queries, first, min(first + CHUNK, end))))
        self.pixels, self.outputs = map(torch.cat, zip(*chunks, strict=True))
        self.labels = labels_of(self.outputs)
        self.answered = (self.labels != NO_ANSWER).nonzero()[:, 0]
        require(len(self.answered), f"none of the first {end:,} queries was answered, so there is nothing to learn")
        highest, classes = int(self.labels.max()), self.network.architecture.classes
        require(highest < classes, f"the target has a class {highest}, but model.architecture.classes is {classes}")

    def _queries(self, first: int, end: int) -> Tensor:
        """Those with these numbers, which are all of the present round."""
        if self.method == "natural" or not self.rounds:
            return self._read(self.data.training_split[0][first:end])
        branches = min(3, self.network.architecture.classes - 1) if self.method == "top-3" else 1
        numbers = torch.arange(first, end) - len(self.pixels)
        order = torch.randperm(len(self.pixels), generator=stream(self.seed, "parents", self.rounds))
        parents = order[numbers // branches]
        images, labels = self.pixels[parents].to(self.device) / 255, self.labels[parents].to(self.device)
        with evaluating(self.network), torch.no_grad():
            labels = labels.where(labels != NO_ANSWER, self.network(images).argmax(1))  # only to aim the step
            if self.method == "jacobian":
                steps = jacobian.original(self.network, images, labels, self.rounds)
            else:
                steps = jacobian.runner_up(self.network, images, labels, (numbers % branches).to(self.device))
        return (images + self.step_size * steps).cpu()

    def _held_out(self, examples: Sequence[Example]) -> DataLoader[Any]:
        """Each image with its true label and the target's."""
        pixels, answers = [], []
        for first in range(0, len(examples), CHUNK):
            images = self._read(examples[first : first + CHUNK])
            answers.append(self.victim.consult(f"held-out-{digest(images)[:16]}", images))
            pixels.append((images * 255).round().to(torch.uint8))
        truths = torch.tensor([NO_LABEL if example.label is None else example.label for example in examples])
        labels = torch.stack([truths, torch.cat(answers)], 1)
        return DataLoader(TensorDataset(torch.cat(pixels), labels), self.data.batch_size)

    def _read(self, examples: Sequence[Example]) -> Tensor:
        return torch.stack([self.data.domain.read(example.source) for example in examples])
