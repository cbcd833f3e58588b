"""Verification trials: a clip, the enrolment clip of the speaker that it claims to be, and whether it is."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from cert_lightning.core.errors import UsageError, require
from cert_lightning.data.base import Data, Example
from cert_lightning.data.tables import read_table, read_text
from cert_lightning.domains.audio import Audio
from cert_lightning.domains.base import Domain

LABELS = {"0": 0, "different": 0, "nontarget": 0, "1": 1, "same": 1, "target": 1}


class AudioData(Data):
    """A source of clips.

    Args:
        seconds: Use only this much from the start of each clip. By default clips keep their lengths.
    """

    domain: Audio

    def __init__(self, root: str | None = None, *, seconds: float | None = None, **kwargs: Any) -> None:
        super().__init__(root, **kwargs)
        require(seconds is None or seconds > 0, f"data.seconds must be positive, not {seconds}")
        self.domain = Audio(seconds)

    def serve(self, domain: Domain) -> None:
        super().serve(domain)
        assert isinstance(domain, Audio)
        self.domain = Audio(self.domain.seconds or domain.seconds)


class SpeechData(AudioData):
    """A source of trials. The label is 1 if both clips are of one speaker, and else 0."""

    class_count = 2

    def class_names(self) -> list[str]:
        return ["rejected", "accepted"]

    def held_out(self) -> list[Example]:
        """Trials on which to calibrate a threshold. They hold none of the attacked clips."""
        attacked = {example.source for example in self.chosen()}
        return [trial for trial in self.spare() if not attacked & {trial.source, trial.enrolment}]

    def starting_points(self, example: Example, target: int | None, count: int) -> list[Tensor]:
        """For an impostor, other recordings of the claimed speaker, cut or looped to the clip's length."""
        if example.label != 0:
            return []
        length, clips = len(self.domain.read(example.source)), []
        for path in self.recordings_beside(example)[:count]:
            with suppress(UsageError):
                clip = self.domain.read(path)
                clips.append(clip.repeat(length // len(clip) + 1)[:length])
        return clips

    def recordings_beside(self, example: Example) -> list[Path]:
        """Clips of the claimed speaker, without the enrolment clip itself."""
        return [other.source for other in self.test_examples if other.enrolment == example.enrolment and other.label]


class Trials(SpeechData):
    """A user's own WAV or FLAC files under ROOT. A trial's id is its clip's path, and its enrolment's if need be.

    Args:
        trials: A CSV file with the columns path, enrolment and label, or a list in VoxCeleb's form.
            By default ROOT/trials.csv.
    """

    def __init__(self, root: str | None = None, *, trials: str | None = None, **kwargs: Any) -> None:
        super().__init__(root, **kwargs)
        self.table = Path(trials or self.root / "trials.csv")

    def examples(self, train: bool) -> list[Example]:
        require(not train, "a trial list has no training split: a speaker encoder trains on a SpeakerFolder")
        labels: dict[tuple[str, str], int] = {}
        for path, enrolment, label in self._rows():
            require(label.lower() in LABELS, f"{self.table} has the label {label!r}: use one of {', '.join(LABELS)}")
            same = LABELS[label.lower()]
            require(labels.setdefault((path, enrolment), same) == same, f"{self.table} gives {path} two labels")
            for file in (path, enrolment):
                require((self.root / file).is_file(), f"{self.table} lists {file}, which is not in {self.root}")
        uses = Counter(path for path, _ in labels)
        return [
            Example(
                path if uses[path] == 1 else f"{path} as {enrolment}", self.root / path, same, self.root / enrolment
            )
            for (path, enrolment), same in labels.items()
        ]

    def _rows(self) -> list[list[str]]:
        lines = [line.strip() for line in read_text(self.table).splitlines() if line.strip()]
        if lines and all(re.fullmatch(r"[01]\s+\S+\s+\S+", line) for line in lines):
            return [line.split()[::-1] for line in lines]
        return read_table(self.table, ["path", "enrolment", "label"])
