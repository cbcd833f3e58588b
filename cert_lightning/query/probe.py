"""First checks of a model, for the mistakes that would spoil a whole run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.errors import UsageError, first_line, require
from cert_lightning.models.verifier import check_speech
from cert_lightning.query.episode import Input, Plan
from cert_lightning.query.guards import Guard
from cert_lightning.query.target import ACROSS_BATCHES, Target, labels_of, same_outputs

INPUTS_TRIED = 3


class Probe:
    def __init__(self, target: Target, plan: Plan, guards: Sequence[Guard]) -> None:
        self.target, self.plan, self.guards = target, plan, guards
        self.answer: Tensor | None = None  # to the first input, if the model gave the same one twice

    def run(self, inputs: Sequence[Input]) -> None:
        """One bad input is that input's error. A fault on each of the first few is the run's."""
        faults = []
        for item in inputs[:INPUTS_TRIED]:
            try:
                outputs = self._check_model(item.read())
            except UsageError as fault:
                faults.append(fault)
            else:
                self._check_feedback(outputs, inputs)
                return
        raise faults[0]

    def _check_model(self, example: Tensor) -> Tensor:
        self.plan.domain.check(example)
        admit = self.plan.domain.quantize if self.plan.rounded else self.plan.domain.clip
        example = admit(example)
        if self.target.verifier:
            check_speech(example)
        self.plan.attack.check_input(example)
        for guard in self.guards:
            guard.check_input(example)
        with _blaming_the_model(example[None]):
            self.target.keep_the_faster_copy_if_it_agrees(example)
        twice = self._ask(example, example)
        require((labels_of(twice) != NO_ANSWER).any(), "the model gives NaN or no answer for clean inputs")
        if twice.ndim == 2 and same_outputs(twice[0], twice[1]):
            self.answer = twice[0]
            in_other_company = self._ask(example, admit(example / 2))[0]
            require(
                same_outputs(twice[0], in_other_company, ACROSS_BATCHES),
                "the model's answer depends on the rest of its batch, so samples would not be independent: "
                "put it in eval mode, and draw any noise afresh for each row",
            )
        return twice

    def _check_feedback(self, outputs: Tensor, inputs: Sequence[Input]) -> None:
        if outputs.ndim == 1:
            require(
                self.plan.attack.feedback == "labels",
                "this attack needs scores, and the model returns labels",
            )
            for defense in self.plan.defenses:
                require(not defense.needs_scores, f"{defense} needs scores, and the model returns labels")
            return
        highest = max(max(item.label or 0, item.target or 0) for item in inputs)
        classes = 2 if self.target.verifier else outputs.shape[1]
        require(highest < classes, f"there is no class {highest}: the model has {classes} outputs")

    def _ask(self, *examples: Tensor) -> Tensor:
        batch = torch.stack(examples)
        with _blaming_the_model(batch):
            return torch.cat([self.target(part) for part in batch.split(self.target.largest_batch or len(batch))])


@contextmanager
def _blaming_the_model(batch: Tensor) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the model fails on a batch of shape {tuple(batch.shape)}: {first_line(error)}") from error
