"""LibriSpeech (Panayotov et al., 2015) in its official layout."""

import shutil
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.data.base import DATA_VARIABLE, shuffled
from cert_lightning.data.speakers import SpeakerData, Speakers


class LibriSpeech(SpeakerData):
    """ROOT/LibriSpeech/SUBSET, downloaded if it is missing. A trial's id is its clip's name, and a speaker's number.

    Args:
        subset: For example train-clean-100, which the paper attacks, or test-clean.
        test_share: Share of the speakers that attack and test use. fit uses the others, so it needs less than 1.
    """

    def __init__(
        self, root: str | None = None, *, subset: str = "train-clean-100", test_share: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(root, **kwargs)
        require(0 < test_share <= 1, f"data.test_share must be above 0 and at most 1, not {test_share}")
        self.subset, self.test_share = subset, test_share
        self.folder = self.root / "LibriSpeech" / subset

    def prepare_data(self) -> None:
        if self.folder.is_dir():
            return
        try:
            with FileLock(self.root / ".librispeech.lock"):
                if not self.folder.is_dir():  # another process may have fetched it meanwhile
                    self._download()
        except (OSError, RuntimeError, ValueError) as error:
            raise UsageError(
                f"{self.folder} does not exist and the download failed ({first_line(error)}): "
                f"set --data.root or ${DATA_VARIABLE}"
            ) from error

    def speakers(self, split: str) -> Speakers:
        return self._splits[split]

    def clip_id(self, path: Path) -> str:
        return path.stem

    def _download(self) -> None:
        """A folder of the subset's name is taken to be whole, so it gets there only once it is."""
        from torchaudio.datasets import LIBRISPEECH

        staging = self.root / ".librispeech-download"
        staging.mkdir(exist_ok=True)
        shutil.rmtree(staging / "LibriSpeech", ignore_errors=True)  # torchaudio would not finish unpacking it
        LIBRISPEECH(staging, self.subset, download=True)
        self.folder.parent.mkdir(exist_ok=True)
        (staging / "LibriSpeech" / self.subset).rename(self.folder)
        shutil.rmtree(staging)

    @cached_property
    def _splits(self) -> dict[str, Speakers]:
        self.prepare_data()
        clips: Speakers = defaultdict(list)
        for path in sorted(self.folder.glob("*/*/[!.]*.flac")):
            clips[path.parent.parent.name].append(path)
        require(len(clips) > 1, f"{self.folder} has no clips of two speakers, as SPEAKER/CHAPTER/*.flac")
        names = shuffled(sorted(clips), "speakers")
        test = max(2, round(self.test_share * len(names)))
        held_out = test + max(2, round(self.validation * len(names)))
        parts = {"test": names[:test], "validation": names[test:held_out], "train": names[held_out:]}
        return {part: {name: clips[name] for name in sorted(chosen)} for part, chosen in parts.items()}
