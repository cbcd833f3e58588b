"""The inputs that a report shows: images, or spectrograms with players."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from cert_lightning.core import tensor_files
from cert_lightning.domains import media
from cert_lightning.folders.reading import path_of, read_record
from cert_lightning.query.record import Record
from cert_lightning.report.drawing import data_url
from cert_lightning.report.figures import PERPLEXITY
from cert_lightning.report.runs import Run
from cert_lightning.report.tables import number

IMAGES, CLIPS, SEARCHES, MAPS = 6, 4, 3, 4


@dataclass(frozen=True)
class Picture:
    caption: str
    image: str
    sound: str | None


class Gallery:
    def __init__(self, runs: list[Run]) -> None:
        """Of one run it shows the first examples. Of many, one each, with the certifiable runs first."""
        if len(runs) == 1:
            chosen = [(f"Input {record.id}", runs[0], record) for record in runs[0].with_examples]
        else:
            ordered = sorted((run for run in runs if run.with_examples), key=lambda run: not run.certifies)
            chosen = [(f"{run.title}: {run.with_examples[0].id}", run, run.with_examples[0]) for run in ordered]
        shown = [(name, run, read_record(run.folder, record.id, "np")) for name, run, record in chosen[:IMAGES]]
        self.shown = shown[:CLIPS] if any(record.snr is not None for *_, record in shown) else shown

    def examples(self) -> dict[str, list[Picture]]:
        return {name: _example(run, record) for name, run, record in self.shown}

    def searches(self) -> dict[str, list[Picture]]:
        searched = (each for each in self.shown if len(each[2].progress_queries) > 1)
        return {name: _search(run, record) for name, run, record in islice(searched, SEARCHES)}

    def sampled(self) -> dict[str, Record]:
        """Records with enough different scores for a t-SNE map, first those with samples on both sides."""
        usable = [
            (name, record)
            for name, _, record in self.shown
            if record.sample_scores is not None and len(np.unique(record.sample_scores, axis=0)) > PERPLEXITY
        ]
        return dict(sorted(usable, key=lambda pair: pair[1].success_frequency in (0, 1))[:MAPS])


def _example(run: Run, record: Any) -> list[Picture]:
    change = record.adversarial - record.clean
    largest = max(float(abs(change).max()), 1e-9)
    if media.is_sound(change):
        size = "" if record.snr is None else f", {record.snr:.0f} dB below the signal"
        shown = _picture(f"The change{size}", change)
    else:
        caption = f"The change, of up to {255 * largest:.2g} grey levels, magnified" if largest < 0.39 else "The change"
        shown = _picture(caption, 0.5 + 0.5 * change / largest)
    before = _picture(f"Before: {run.class_name(record.prediction)}", record.clean)
    return [before, _picture(f"After: {run.class_name(record.adversarial_label)}", record.adversarial), shown]


def _search(run: Run, record: Any) -> list[Picture]:
    steps = dict(zip((f"Query {count:,}" for count in record.progress_queries), record.progress, strict=True))
    steps["Example"] = record.adversarial
    if record.lower_bound is not None:
        with tensor_files.read(path_of(run.folder, "certificates", record.id), "certificate", "np") as (_, file):
            steps["Centre"] = file.get_tensor("center")
    lengths = {name: float(np.linalg.norm(values - record.clean)) for name, values in steps.items()}
    return [_picture(f"{name}, at {number(lengths[name])}", values, playable=False) for name, values in steps.items()]


def _picture(caption: str, values: Any, playable: bool = True) -> Picture:
    image, sound = media.preview(values)
    return Picture(caption, data_url("image/png", image), data_url("audio/wav", sound) if sound and playable else None)
