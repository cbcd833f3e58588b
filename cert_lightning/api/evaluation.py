"""`evaluate`: the Python door to an audit."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cert_lightning.attacks import Certifiable
from cert_lightning.core.errors import IncompleteError, UsageError, require
from cert_lightning.domains.base import Domain
from cert_lightning.domains.inputs import Inputs
from cert_lightning.folders.records import read_records
from cert_lightning.folders.run import RunFolder
from cert_lightning.models.identity import Model, describe
from cert_lightning.query.attack import Attack
from cert_lightning.query.benign import Benign
from cert_lightning.query.engine import EXAMPLES_A_CLASS
from cert_lightning.query.episode import Input
from cert_lightning.query.guards import Defense, Detector
from cert_lightning.query.record import Record
from cert_lightning.query.settings import Settings
from cert_lightning.report.publishing import write_report
from cert_lightning.report.runs import Study
from cert_lightning.runs.audit import Audit
from cert_lightning.targets import Target, Verifier, as_target

Labels = Tensor | Sequence[int | str]


@torch.inference_mode(False)
def evaluate(
    model: Model | Target,
    inputs: Any,
    labels: Labels | None = None,
    *,
    attack: Attack | None = None,
    budget: int = 1000,
    seed: int = 0,
    targets: Labels | int | str | None = None,
    examples: tuple[Any, Labels] | None = None,
    defenses: Sequence[Defense] = (),
    detectors: Sequence[Detector] = (),
    benign: Any = None,
    enrolments: Any = None,
    ids: Sequence[str | int] | None = None,
    domain: Domain | None = None,
    referee_samples: int = 100,
    rounded: bool = False,
    batch_size: int | None = None,
    top_k: int | None = None,
    run_dir: str | Path | None = None,
    max_queries: int | None = None,
) -> list[Record]:
    """Attack each input, and return the records in input order.

    Args:
        model: Any callable from a batch to scores or labels, or one of `cl.targets`.
        inputs: Images in [0, 1] or signals in [-1, 1], as one batch, a list, a Dataset or a DataLoader.
            Each may be a tensor, an array, a Pillow image or a path, and may be paired with its label.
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
        top_k: The model counts as right while the true label is among so many of its best.
        max_queries: Stop before the whole run, over all resumes, sends more rows than this.
        run_dir: A folder for the records, the certificates and the report. The same call resumes it.
    """
    settings = Settings(
        attack=attack or Certifiable(),
        budget=budget,
        seed=seed,
        defenses=defenses,
        detectors=detectors,
        referee_samples=referee_samples,
        rounded=rounded,
        batch_size=batch_size,
        top_k=top_k,
        max_queries=max_queries,
    )
    target = as_target(model, inputs)
    given = Inputs(inputs, domain or target.domain)
    count, domain = len(given), given.domain
    require(count > 0, "there are no inputs to attack")
    names = [str(name) for name in (range(count) if ids is None else ids.tolist() if hasattr(ids, "tolist") else ids)]
    require(len(set(names)) == len(names) == count, f"{count} inputs need {count} different ids")
    paired = given.check(names, strict=not isinstance(target, Verifier))  # a bad clip is that input's error alone
    truths = _classes(paired if labels is None else labels, count, "labels", target)
    goals = _classes(targets, count, "targets", target)
    owned, owned_labels = (given, truths) if examples is None else _examples(examples, domain, target)
    enrolled = Inputs([] if enrolments is None else enrolments, domain, "enrolment")
    require(enrolments is None or len(enrolled) == count, f"{count} inputs need {count} enrolments")

    def examples_of(label: int | None) -> list[Tensor]:
        indices = () if label is None else (index for index, own in enumerate(owned_labels) if own == label)
        return [owned[index] for index in islice(indices, EXAMPLES_A_CLASS)]

    def item(index: int) -> Input:
        def attached() -> dict[str, Tensor]:
            return {"enrolment": enrolled[index]} if len(enrolled) else {}

        read, own = partial(given.__getitem__, index), partial(examples_of, goals[index])
        return Input(names[index], read, truths[index], goals[index], own, attached)

    ordinary = given if benign is None else Inputs(benign, domain, "benign input")
    audit = Audit(
        target=target,
        inputs=[item(index) for index in range(count)],
        domain=domain,
        settings=settings,
        benign=Benign.of(ordinary) if detectors else Benign(),
        class_names=target.classes,
    )
    records: dict[str, Record] = {}
    try:
        for record in _in_folder(audit, run_dir) if run_dir else audit.run():
            records[record.id] = record
    except IncompleteError as error:
        error.records = list(read_records(run_dir) if run_dir else records.values())
        raise
    return [records[name] for name in names]


def _in_folder(audit: Audit, run_dir: str | Path) -> Sequence[Record]:
    """With the settings under the names that a config gives them."""
    model = describe(vars(audit.settings))
    model["target"] = audit.target.identity()["name"]
    model["goal"] = "untargeted" if all(item.target is None for item in audit.inputs) else "as given"
    folder = RunFolder({"seed_everything": model.pop("seed"), "model": model, "run_dir": str(run_dir)})
    with folder.claim(**audit.contents()):
        for _ in audit.run(folder.path):
            pass
        write_report(Study.read([folder.path]), folder.path, in_place=True)
    return read_records(folder.path)


def _examples(examples: tuple[Any, Labels], domain: Domain, target: Target) -> tuple[Inputs, Sequence[int | None]]:
    require(isinstance(examples, tuple | list) and len(examples) == 2, "examples must be a pair: (inputs, labels)")
    inputs = Inputs(examples[0], domain, "example")
    inputs.check()
    return inputs, _classes(examples[1], len(inputs), "examples' labels", target)


def _classes(values: Any, count: int, what: str, target: Target) -> Sequence[int | None]:
    """Class numbers from numbers, or from the names that the target declares."""
    values = values.tolist() if hasattr(values, "tolist") else values
    values = list(values) if isinstance(values, Sequence) and not isinstance(values, str) else [values] * count
    require(len(values) == count, f"{count} inputs need {what} of shape ({count},), not ({len(values)},)")
    return [_class(value.tolist() if hasattr(value, "tolist") else value, what, target) for value in values]


def _class(value: Any, what: str, target: Target) -> int | None:
    if isinstance(value, str):
        names = list(target.classes or ())
        require(value in names, f"{value!r} is no class: list the names with cl.targets.Function(model, classes=...)")
        return names.index(value)
    if value is not None and not (isinstance(value, int | float) and value % 1 == 0):
        raise UsageError(f"{what} must be whole numbers, one for each input, not {value!r}")
    return None if value is None else int(value)
