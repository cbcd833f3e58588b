"""LibriSpeech (Panayotov et al., 2015) in its official layout."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from torch.utils.data import DataLoader

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.streams import numpy_stream, stream
from cert_lightning.data.base import DATA_VARIABLE, Batch, Example, shuffled
from cert_lightning.data.clips import Clips, Crops
from cert_lightning.data.speech import SpeechData

Speakers = dict[str, list[Path]]


class LibriSpeech(SpeechData):
    """ROOT/LibriSpeech/SUBSET, downloaded if it is missing. A trial's id is its clip's name, and a speaker's number.

    Args:
        subset: For example train-clean-100, which the paper attacks, or test-clean.
        pairs: Pair each clip with another of the same speaker, with one of a different speaker, or both.
        test_share: Share of the speakers that attack and test use. fit uses the others, so it needs less than 1.
    """

    def __init__(
        self,
        subset: str = "train-clean-100",
        pairs: Literal["same", "different", "both"] = "same",
        test_share: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(0 < test_share <= 1, f"data.test_share must be above 0 and at most 1, not {test_share}")
        self.subset, self.pairs, self.test_share = subset, pairs, test_share
        self.folder = self.root / "LibriSpeech" / subset

    def prepare_data(self) -> None:
        if self.folder.is_dir():
            return
        from torchaudio.datasets import LIBRISPEECH

        # A folder of this name is taken to be whole, so it gets there only once it is.
        staging = self.root / ".librispeech-download"
        try:
            staging.mkdir(parents=True, exist_ok=True)
            LIBRISPEECH(staging, self.subset, download=True)
            self.folder.parent.mkdir(exist_ok=True)
            (staging / "LibriSpeech" / self.subset).rename(self.folder)
        except (OSError, RuntimeError, ValueError) as error:
            raise UsageError(
                f"{self.folder} does not exist and the download failed ({first_line(error)}): "
                f"set --data.root or ${DATA_VARIABLE}"
            ) from error

    def examples(self, train: bool) -> list[Example]:
        if train:
            return _numbered(self._splits["train"])
        return self._trials([1, 0] if self.pairs == "both" else [int(self.pairs == "same")])

    def held_out(self) -> list[Example]:
        attacked = {example.source for example in self.chosen()}
        trials = shuffled(self._trials([1, 0]), "spare")
        return [trial for trial in trials if not attacked & {trial.source, trial.enrolment}]

    def recordings_beside(self, example: Example) -> list[Path]:
        assert example.enrolment
        return [path for path in self._splits["test"][_speaker(example.enrolment)] if path != example.enrolment]

    def train_dataloader(self) -> DataLoader[Batch]:
        require(len(self._splits["train"]) > 1, "too few speakers are left to train on: lower data.test_share")
        return self._loader(Crops(self._sample(self.examples(train=True)), self.domain), self.batch_size, train=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._loader(Clips(_numbered(self._splits["validation"]), self.domain), batch_size=1)

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._loader(Clips(self._sample(_numbered(self._splits["test"])), self.domain), batch_size=1)

    @cached_property
    def _splits(self) -> dict[str, Speakers]:
        """No speaker is in two of them, and no seed changes them."""
        self.prepare_data()
        clips: Speakers = defaultdict(list)
        for path in sorted(self.folder.glob("*/*/[!.]*.flac")):
            clips[_speaker(path)].append(path)
        require(len(clips) > 1, f"{self.folder} has no clips of two speakers, as SPEAKER/CHAPTER/*.flac")
        names = shuffled(sorted(clips), "speakers")
        test = max(2, round(self.test_share * len(names)))
        held_out = test + max(2, round(self.validation * len(names)))
        parts = {"test": names[:test], "validation": names[test:held_out], "train": names[held_out:]}
        return {part: {name: clips[name] for name in sorted(chosen)} for part, chosen in parts.items()}

    def _trials(self, labels: list[int]) -> list[Example]:
        speakers, trials = self._splits["test"], []
        random = numpy_stream(stream(self.seed, "pairs"))
        for speaker, paths in speakers.items():
            others = [name for name in speakers if name != speaker]
            for path in paths:
                claims = {1: speaker, 0: others[random.integers(len(others))]}
                for label, place in zip((1, 0), random.random(2), strict=True):
                    choices = [choice for choice in speakers[claims[label]] if choice != path]
                    if choices and label in labels:
                        name = path.stem if label else f"{path.stem}-as-{claims[label]}"
                        trials.append(Example(name, path, label, choices[int(place * len(choices))]))
        return trials


def _speaker(path: Path) -> str:
    return path.parent.parent.name


def _numbered(speakers: Speakers) -> list[Example]:
    return [Example(path.stem, path, number) for number, paths in enumerate(speakers.values()) for path in paths]
