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

IMAGES, CLIPS, SEARCHES, MAPS = 12, 4, 3, 4


@dataclass(frozen=True)
class Picture:
    caption: str
    image: str
    sound: str | None


class Gallery:
    def __init__(self, runs: list[Run]) -> None:
        """Of one run it shows the first examples. Of many, one each, with the certifiable runs first."""
        if len(runs) == 1:
            chosen = [(record.id, runs[0], record) for record in runs[0].with_examples]
        else:
            ordered = sorted((run for run in runs if run.with_examples), key=lambda run: not run.certifies)
            chosen = [(f"{run.title}: {run.with_examples[0].id}", run, run.with_examples[0]) for run in ordered]
        shown = [(name, run, read_record(run.folder, record.id, "np")) for name, run, record in chosen[:IMAGES]]
        self.shown = shown[:CLIPS] if any(record.snr is not None for *_, record in shown) else shown

    def examples(self) -> dict[str, list[Picture]]:
        return {name: _example(run, record) for name, run, record in self.shown}

    def searches(self) -> dict[str, list[Picture]]:
        searched = ((name, record) for name, _, record in self.shown if len(record.progress_queries) > 1)
        return {name: _search(record) for name, record in islice(searched, SEARCHES)}

    def sampled(self) -> dict[str, Record]:
        """Records with enough different scores for a t-SNE map, first those with samples on both sides."""
        usable = [
            (name, record)
            for name, _, record in self.shown
            if record.sample_scores is not None and len(np.unique(record.sample_scores, axis=0)) > PERPLEXITY
        ]
        return dict(sorted(usable, key=lambda pair: pair[1].success_frequency in (0, 1))[:MAPS])


def _example(run: Run, record: Record) -> list[Picture]:
    pictures = [_picture(f"Input: {run.class_name(record.prediction)}", record.clean)]
    if record.lower_bound is not None:
        path = path_of(run.folder, "certificates", record.id)
        with tensor_files.read(path, "certificate", "np") as (_, file):
            pictures.append(_picture(f"Centre, at {number(record.center_distance)}", file.get_tensor("center")))
    loudness = "" if record.snr is None else f" ({record.snr:.0f} dB)"
    caption = f"Example, at {number(record.l2_distance)}{loudness}: {run.class_name(record.adversarial_label)}"
    return [*pictures, _picture(caption, record.adversarial)]


def _search(record: Record) -> list[Picture]:
    names = [*(f"Query {count:,}" for count in record.progress_queries), "Result"]
    queries = np.concatenate([np.asarray(record.progress), np.asarray(record.adversarial)[None]])
    lengths = np.linalg.norm((queries - np.asarray(record.clean)).reshape(len(queries), -1), axis=1)
    steps = zip(names, lengths, queries, strict=True)
    return [_picture(f"{name}, at {number(length)}", query, playable=False) for name, length, query in steps]


def _picture(caption: str, values: Any, playable: bool = True) -> Picture:
    image, sound = media.preview(values)
    return Picture(caption, data_url("image/png", image), data_url("audio/wav", sound) if sound and playable else None)
