"""What a run found, in plain words."""

from collections.abc import Sequence

from cert_lightning.report.runs import Run
from cert_lightning.report.tables import number, percent


def findings(run: Run) -> list[str]:
    summary, total = run.summary, len(run.attacked)
    if not total:
        return []
    fooled = sum(record.fooled for record in run.attacked)
    sentences = [
        f"The attack fooled the model on {fooled} of {total} inputs, with {number(summary['queries'])} queries each."
    ]
    if summary["l2_distance"] is not None:
        loudness = "" if summary["snr"] is None else f", {summary['snr']:.0f} dB below the signal"
        sentences.append(f"Its examples lie at a mean l2 distance of {number(summary['l2_distance'])}{loudness}.")
    if blocked := sum(record.status == "blocked" and not record.fooled for record in run.records):
        sentences.append(f"On {blocked} it failed, and a detector rejected some of its queries.")
    if summary["accounts"] is not None:
        sentences.append(f"Bans made it open {number(summary['accounts'])} accounts for an input, on average.")
    if run.p and (certified := sum(record.lower_bound is not None for record in run.records)):
        sentences.append(
            f"For {certified} of {total} it proved that at least {100 * run.p:g}% of the samples around a centre fool "
            "the model. Such a certificate is bad news for the model: it gives examples with no further query."
        )
    if summary["center_distance"] is not None:
        sentences.append(f"The centres, which are not examples, lie at {number(summary['center_distance'])}.")
    return sentences + detections([run])


def detections(runs: Sequence[Run]) -> list[str]:
    started = [run for run in runs if run.attacked]
    names = dict.fromkeys(name for run in started for name in run.summary["detectors"])
    return [_detection(name, started) for name in names]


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
