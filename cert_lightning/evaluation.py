"""`evaluate`: the Python entry point."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from cert_lightning.attacks import Certifiable
from cert_lightning.domains import Domain, domain_of
from cert_lightning.errors import UsageError, require
from cert_lightning.models import Verifier
from cert_lightning.models.identity import Model
from cert_lightning.query.attack import Attack
from cert_lightning.query.benign import Benign
from cert_lightning.query.engine import EXAMPLES_A_CLASS, Engine
from cert_lightning.query.episode import Input
from cert_lightning.query.guards import Defense, Detector
from cert_lightning.query.record import Record

Inputs = Tensor | Sequence[Any]
Labels = Tensor | Sequence[int]


def evaluate(
    model: Model,
    inputs: Inputs,
    labels: Labels | None = None,
    *,
    attack: Attack | None = None,
    budget: int = 1000,
    seed: int = 0,
    targets: Labels | int | None = None,
    examples: tuple[Inputs, Labels] | None = None,
    defenses: Sequence[Defense] = (),
    detectors: Sequence[Detector] = (),
    benign: Inputs | None = None,
    enrolments: Inputs | None = None,
    ids: Sequence[str | int] | None = None,
    domain: Domain | None = None,
    referee_samples: int = 100,
    rounded: bool = False,
    batch_size: int | None = None,
) -> list[Record]:
    """Attack each input, and return the records in input order.

    Args:
        model: Any callable from a batch to scores or labels.
        inputs: Images in [0, 1] or signals in [-1, 1], as one batch or as a list whose shapes may differ.
        labels: The true labels. Without them, the model's own predictions are attacked.
        attack: By default `Certifiable()`.
        budget: The most queries that the attack may make for one input.
        seed: With an input's id, it fixes every random draw for that input.
        targets: The label to reach, for all inputs or for each. Without it, any wrong label will do.
        examples: Labelled inputs that a targeted attack may start from. By default `inputs` and `labels`.
        defenses: Applied to every query, in order.
        detectors: Shown every query of the attack.
        benign: Ordinary inputs, on which detectors are filled, calibrated and measured. By default `inputs`.
        enrolments: For a `Verifier`, the clip that each input is compared with.
        ids: Names for the inputs, by default their positions.
        domain: By default the model's own, or else chosen by the inputs' shape.
        referee_samples: Fresh samples of each certificate that are measured outside the budget.
        rounded: The model accepts only 8-bit pixels or 16-bit audio, so every query is rounded.
        batch_size: By default the fastest is found.
    """
    count = len(inputs)
    require(count > 0, "there are no inputs to attack")
    names = [str(name) for name in (range(count) if ids is None else ids)]
    require(len(set(names)) == len(names) == count, f"{count} inputs need {count} different ids")
    truths, goals = _integers(labels, count, "labels"), _integers(targets, count, "targets")
    verifies = isinstance(model, Verifier)
    require(enrolments is None or verifies, "enrolments need a cl.Verifier as the model")
    require(enrolments is None or len(enrolments) == count, f"{count} inputs need {count} enrolments")
    space: Domain = domain or getattr(model, "domain", None) or domain_of(_tensor(inputs, 0))
    if not verifies:  # there, a bad clip is that input's error alone
        _check(space, inputs, [f"input {name}" for name in names])
    if benign is None:
        benign = inputs
    else:
        _check(space, benign, [f"benign input {index}" for index in range(len(benign))])
    owned, owned_labels = (
        (inputs, truths)
        if examples is None
        else (examples[0], _integers(examples[1], len(examples[0]), "examples' labels"))
    )

    def examples_of(label: int | None) -> list[Tensor]:
        indices = () if label is None else (index for index, own in enumerate(owned_labels) if own == label)
        return [_tensor(owned, index) for index in islice(indices, EXAMPLES_A_CLASS)]

    items = [
        Input(
            names[i],
            partial(_tensor, inputs, i),
            truths[i],
            goals[i],
            partial(examples_of, goals[i]),
            None if enrolments is None else partial(_tensor, enrolments, i),
        )
        for i in range(count)
    ]
    engine = Engine(
        model,
        items,
        space,
        attack=attack or Certifiable(),
        budget=budget,
        seed=seed,
        defenses=defenses,
        detectors=detectors,
        benign=Benign([partial(_tensor, benign, index) for index in range(len(benign))]),
        referee_samples=referee_samples,
        rounded=rounded,
        batch_size=batch_size,
    )
    records = {record.id: record for record in engine.run(items)}
    return [records[name] for name in names]


def _check(domain: Domain, inputs: Inputs, names: list[str]) -> None:
    for index, name in enumerate(names):
        try:
            domain.check(_tensor(inputs, index))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None


def _tensor(inputs: Inputs, index: int) -> Tensor:
    return torch.as_tensor(inputs[index]).detach().to("cpu", torch.float32).contiguous()


def _integers(values: Labels | int | None, count: int, what: str) -> Sequence[int | None]:
    if values is None:
        return [None] * count
    numbers = torch.as_tensor(values)
    numbers = numbers.expand(count) if numbers.ndim == 0 else numbers
    require(
        numbers.shape == (count,),
        f"{count} inputs need {what} of shape ({count},), not {tuple(numbers.shape)}",
    )
    require(numbers.long().eq(numbers).all(), f"{what} must be whole numbers")
    return numbers.long().tolist()
