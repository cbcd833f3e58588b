"""What some runs found, in plain words."""

from statistics import median

from cert_lightning.report.runs import Run
from cert_lightning.report.tables import bound_in_words, number, percent

MOST_NAMED = 4


def findings(runs: dict[str, Run]) -> list[str]:
    started = {name: run for name, run in runs.items() if run.attacked}
    certifying = {name: run for name, run in started.items() if run.certifies}
    others = {name: run for name, run in started.items() if not run.certifies}
    sentences = [_accuracy([run for run in runs.values() if run.finished] or list(runs.values()))]
    for group, several in ((certifying, "certifiable runs"), (others, "standard attacks")):
        if len(group) > MOST_NAMED:
            sentences.append(_overall(group, several))
        else:
            sentences += [_one(name if len(runs) > 1 else "The attack", run) for name, run in group.items()]
    if undecided := sum(run.summary["undecided"] for run in runs.values()):
        sentences.append(f"{undecided} inputs are undecided: an error or a lack of answers says nothing of robustness.")
    detectors = dict.fromkeys(name for run in started.values() for name in run.summary["detectors"])
    return sentences + [_detection(name, list(started.values())) for name in detectors]


def _accuracy(runs: list[Run]) -> str:
    known = [run.summary["clean_accuracy"] for run in runs if run.summary["clean_accuracy"] is not None]
    if not known:
        return "No input with a label was answered, so there is no clean accuracy."
    span = " to ".join(dict.fromkeys([percent(min(known)), percent(max(known))]))
    return f"The model is right on {span} of the clean inputs."


def _one(name: str, run: Run) -> str:
    summary, total = run.summary, len(run.attacked)
    fooled = sum(record.fooled for record in run.attacked)
    sentences = [
        f"{name} fooled the model on {fooled} of {total} inputs, {bound_in_words(summary)}, "
        f"with {number(summary['queries'])} queries an input."
    ]
    if summary["l2_distance"] is not None:
        loudness = "" if summary["snr"] is None else f", with a signal-to-noise ratio of {summary['snr']:.0f} dB"
        sentences.append(f"Its examples lie at a mean l2 distance of {number(summary['l2_distance'])}{loudness}.")
    if blocked := sum(record.status == "blocked" and not record.fooled for record in run.records):
        sentences.append(f"On {blocked} a detector rejected its queries, and it did not adapt to that.")
    if run.certifies:
        sentences.append(
            f"For {len(run.successes)} of {total} it proved that at least {100 * run.settings['model.attack.p']:g}% "
            "of the samples around a centre fool the model."
        )
    if summary["center_distance"] is not None:
        sentences.append(f"The centres, which are not examples, lie at {number(summary['center_distance'])}.")
    return " ".join(sentences)


def _overall(runs: dict[str, Run], several: str) -> str:
    rates = [run.summary["success_rate"] for run in runs.values()]
    span = " to ".join(dict.fromkeys([percent(min(rates)), percent(max(rates))]))
    best = min(runs, key=lambda name: (-runs[name].summary["success_rate"], runs[name].summary["queries"]))
    nearest = min(runs, key=lambda name: (-runs[name].summary["success_rate"], runs[name].summary["l2_distance"] or 0))
    summary = f"The {len(runs)} {several} succeeded on {span} of the inputs, with a median of {percent(median(rates))}."
    if not max(rates):
        return summary
    return (
        f"{summary} Of the most successful, {best} is the cheapest, with {number(runs[best].summary['queries'])} "
        f"queries an input, and {nearest} the nearest, at {number(runs[nearest].summary['l2_distance'])}."
    )


def _detection(name: str, runs: list[Run]) -> str:
    watched, counts = [run for run in runs if name in run.summary["detectors"]], []
    for certifies, kind in ((True, "certifiable"), (False, "standard")):
        found = [record.detections[name] for run in watched if run.certifies == certifies for record in run.attacked]
        if found:
            counts.append(f"{sum(each.flagged > 0 for each in found):,} of {len(found):,} {kind} attacks")
    benign = max(
        (run.summary["detectors"][name]["false_positive_rate"] for run in watched), key=lambda each: each["value"] or 0
    )
    return (
        f"{name} flagged {' and '.join(counts)}, and {percent(benign['value'])} of {benign['count']:,} benign inputs."
    )
