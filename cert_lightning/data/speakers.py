"""Clips that are grouped by speaker. They give trials to attack, and train a speaker encoder."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from torch.utils.data import DataLoader

from cert_lightning.core.errors import require
from cert_lightning.core.streams import numpy_stream, stream
from cert_lightning.data.base import Batch, Example, shuffled
from cert_lightning.data.clips import Clips, Crops
from cert_lightning.data.layout import files_under
from cert_lightning.data.speech import SpeechData
from cert_lightning.data.splits import TEST_SHARE, fingerprints, hold_out, require_readable
from cert_lightning.domains.audio import Audio

Speakers = dict[str, list[Path]]


class SpeakerData(SpeechData):
    """Clips of known speakers. A trial's id is its clip's, and for an impostor the claimed speaker's name too.

    Args:
        pairs: Pair each clip with another of the same speaker, with one of a different speaker, or both.
    """

    def __init__(
        self, root: str | None = None, *, pairs: Literal["same", "different", "both"] = "same", **kwargs: Any
    ) -> None:
        super().__init__(root, **kwargs)
        self.pairs = pairs

    @abstractmethod
    def speakers(self, split: str) -> Speakers:
        """Those of train, validation or test. No seed changes them."""

    @abstractmethod
    def clip_id(self, path: Path) -> str: ...

    def examples(self, train: bool) -> list[Example]:
        if train:
            return self._numbered("train")
        return self._trials([1, 0] if self.pairs == "both" else [int(self.pairs == "same")])

    def fitted(self) -> list[Example]:
        return self._numbered("train") + self._numbered("validation")

    def own_classes(self, known: Sequence[str] = ()) -> list[str]:
        return list(self.speakers("train"))

    def held_out(self) -> list[Example]:
        attacked = {example.source for example in self.chosen()}
        trials = shuffled(self._trials([1, 0]), "spare")
        return [trial for trial in trials if not attacked & {trial.source, trial.enrolment}]

    def recordings_beside(self, example: Example) -> list[Path]:
        claimed = next(paths for paths in self.speakers("test").values() if example.enrolment in paths)
        return [path for path in claimed if path != example.enrolment]

    def train_dataloader(self) -> DataLoader[Batch]:
        require(len(self.speakers("train")) > 1, "too few speakers are left to train on: lower data.test_share")
        return self._loader(Crops(self._sample(self._numbered("train")), self.domain), self.batch_size, train=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._loader(Clips(self._numbered("validation"), self.domain), batch_size=1)

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._loader(Clips(self._sample(self._numbered("test")), self.domain), batch_size=1)

    def _numbered(self, split: str) -> list[Example]:
        clips = enumerate(self.speakers(split).values())
        return [Example(self.clip_id(path), path, number) for number, paths in clips for path in paths]

    def _trials(self, labels: list[int]) -> list[Example]:
        speakers, trials = self.speakers("test"), []
        random = numpy_stream(stream(self.seed, "pairs"))
        for speaker, paths in speakers.items():
            others = [name for name in speakers if name != speaker]
            for path in paths:
                claims = {1: speaker, 0: others[random.integers(len(others))]}
                for label, place in zip((1, 0), random.random(2), strict=True):
                    choices = [choice for choice in speakers[claims[label]] if choice != path]
                    if choices and label in labels:
                        name = self.clip_id(path) if label else f"{self.clip_id(path)}-as-{claims[label]}"
                        trials.append(Example(name, path, label, choices[int(place * len(choices))]))
        return trials


class SpeakerFolder(SpeakerData):
    """The clips under ROOT/SPEAKER/. attack and test take the speakers that the model was not trained on.

    Args:
        test_share: Share of the speakers that fit holds out.
    """

    def __init__(self, root: str | None = None, *, test_share: float = TEST_SHARE, **kwargs: Any) -> None:
        super().__init__(root, **kwargs)
        require(0 < test_share < 1, f"data.test_share must lie between 0 and 1, not {test_share}")
        self.test_share = test_share

    def speakers(self, split: str) -> Speakers:
        if split == "test":
            return self._unseen
        require(
            len(self._clips) >= 6, f"fit needs 6 speakers, two for each split, and {self.root} has {len(self._clips)}"
        )
        _, rest = hold_out(list(self._clips), self.test_share, lambda _: None, least=2)
        validation, train = hold_out(rest, self.validation, lambda _: None, least=2)
        return {name: self._clips[name] for name in (train if split == "train" else validation)}

    def clip_id(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @cached_property
    def fingerprints(self) -> list[str]:
        return fingerprints(example.source for example in self.fitted())

    def check_files(self) -> None:
        require_readable((example.source for example in self.fitted()), Audio(seconds=1).read)

    @cached_property
    def _clips(self) -> Speakers:
        clips: Speakers = defaultdict(list)
        for path in files_under(self.root, self.domain):
            require("/" in path, f"{path} is in no speaker's folder")
            clips[path.partition("/")[0]].append(self.root / path)
        return clips

    @cached_property
    def _unseen(self) -> Speakers:
        unseen = {
            name: paths
            for name, paths in self._clips.items()
            if not self.seen or self.seen.isdisjoint(fingerprints(paths))
        }
        require(len(unseen) > 1, f"{self.root} needs clips of two speakers that the model was not trained on")
        self._count_seen(len(unseen), len(self._clips), "speakers")
        return unseen
