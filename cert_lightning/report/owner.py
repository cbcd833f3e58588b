"""One run, for someone who knows no attack: the verdict, the weakest classes, and what to try next."""

import math
import shlex
from collections import defaultdict
from statistics import fmean
from typing import Any

from cert_lightning.domains import media
from cert_lightning.folders.reading import read_record
from cert_lightning.report.runs import Run
from cert_lightning.report.tables import Table, percent

WEAKEST, LEAST_A_CLASS = 5, 5


def verdict_sentence(run: Run) -> str:
    verdict, threat = run.summary["verdict"], run.threat
    if verdict["accuracy"] is None:
        return f"No verdict on {threat.defended_model}: no input was decided."
    right = "is right" if run.summary["clean_accuracy"] is not None else "keeps its own answer"
    facts = (
        f"{threat.defended_model} {right} on {percent(verdict['accuracy'])} of {len(run.records):,} inputs "
        f"under attack {threat.bound}, with {threat.attacker}"
    )
    required, undecided = percent(verdict["required"]), verdict["undecided"]
    return {
        "pass": f"Not broken by {threat.budget:,} queries an input: {facts}, where {required} is required.",
        "fail": f"Failed: {facts}, where {required} is required.",
        "inconclusive": f"Inconclusive: {facts}, but {undecided:,} undecided ones could take that below {required}.",
    }.get(verdict["result"], f"{facts}.") + _unless_it_adapts(run)


def _unless_it_adapts(run: Run) -> str:
    blocked = sum(record.status == "blocked" and not record.fooled for record in run.records)
    if run.adapts or not blocked:
        return ""
    return f" But a detector blocked {blocked:,} of the attacks, which did not adapt as Auto or a real attacker would."


def bound_explained(run: Run) -> str:
    """On a scale that people know."""
    norm, epsilon = run.threat.norm, run.threat.epsilon
    if epsilon is None:
        return "The changes had no limit, and then nearly any input can be fooled: the result is how small they are."
    first = next((record for record in run.records if record.prediction is not None), None)
    clean: Any = first and read_record(run.folder, first.id, "np").clean
    if clean is None:
        return ""
    each = epsilon if norm == "linf" else epsilon / math.sqrt(math.prod(clean.shape))
    amount = (
        f"{20 * math.log10(each):.0f} dB of full scale"
        if media.is_sound(clean)
        else f"{255 * each:.3g} grey levels of 255"
    )
    how = "each value by at most" if norm == "linf" else "the values, as a root mean square, by at most"
    return f"The bound {run.threat.bound.removeprefix('within ')} lets the attacker change {how} {amount}."


def weakest_classes(run: Run) -> Table | None:
    """Among those with enough inputs to say anything."""
    classes = defaultdict(list)
    for record in run.records:
        if record.accuracy is not None:
            classes[record.prediction if record.label is None else record.label].append(record)
    accuracies = {
        label: fmean(record.accuracy or 0 for record in records)
        for label, records in classes.items()
        if len(records) >= LEAST_A_CLASS
    }
    if len(set(accuracies.values())) < 2:
        return None
    table: Table = [("Class", "Inputs", "Clean accuracy", "Accuracy under attack")]
    for label in sorted(accuracies, key=accuracies.__getitem__)[:WEAKEST]:
        clean = fmean(record.status != "already_wrong" for record in classes[label])
        table.append((run.class_name(label), str(len(classes[label])), percent(clean), percent(accuracies[label])))
    return table


def next_steps(run: Run) -> list[tuple[str, str]]:
    """Each with its command. A run from Python has no config that a command could repeat."""
    if not run.kind("data"):
        return []
    again = f"cert-lightning attack --config {shlex.quote(str(run.folder / 'config.yaml'))} --run_dir"

    def variant(name: str, flags: str) -> str:
        return f"{again} {shlex.quote(f'{run.folder}-{name}')} {flags}"

    steps = []
    if not run.finished or run.summary["undecided"]:
        steps.append(("Finish the run, and try its undecided inputs again.", f"{again} {shlex.quote(str(run.folder))}"))
    if run.threat.epsilon is None and run.summary["snr"] is None:
        bounded = "--model.attack Auto --model.attack.norm linf --model.attack.epsilon 8/255"
        steps.append(("Ask about a limit on the changes, which gives an accuracy.", variant("bounded", bounded)))
    if run.threat.epsilon is not None and _unless_it_adapts(run):
        adaptive = (
            f"--model.attack Auto --model.attack.norm {run.threat.norm} --model.attack.epsilon {run.threat.epsilon}"
        )
        steps.append(("See whether the detectors stop an attacker who adapts.", variant("adaptive", adaptive)))
    if any(record.fooled for record in run.records):
        if run.summary["snr"] is None:
            recipe = "--config configs/fit/finetune.yaml --config configs/fit/overlays/trades.yaml"
            command = f"cert-lightning fit {recipe} --model.weights YOUR_WEIGHTS --data.root YOUR_IMAGES"
            steps.append(("Fine-tune the model against such changes.", command))
        if not run.threat.defenses:
            noise = variant("rand-pre", "--config configs/defenses/rand-pre.yaml")
            steps.append(("See whether noise on each query slows the attacker down.", noise))
    if any(record.attacked and not record.fooled for record in run.records):
        more = variant("longer", f"--model.budget {5 * run.threat.budget}")
        steps.append(("See whether the inputs that held out withstand more queries.", more))
    return steps
