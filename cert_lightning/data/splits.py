"""Which inputs are held out, and which a model was trained on."""

import hashlib
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypeVar

from cert_lightning.core.errors import AuditWarning, UsageError, require

TEST_SHARE = 0.2
THREADS = min(8, os.cpu_count() or 1)

Item = TypeVar("Item")


def hold_out(
    items: Sequence[Item], share: float, label: Callable[[Item], Hashable], least: int = 1
) -> tuple[list[Item], list[Item]]:
    """This share of each class, and the rest. Items rank by a hash, so new ones hardly change the split."""
    classes = defaultdict(list)
    for item in sorted(items, key=lambda item: hashlib.sha256(ascii(item).encode()).digest()):
        classes[label(item)].append(item)
    held = {
        item for each in classes.values() for item in each[: min(max(least, round(share * len(each))), len(each) - 1)]
    }
    return [item for item in items if item in held], [item for item in items if item not in held]


def fingerprints(paths: Iterable[Path]) -> list[str]:
    """A short hash of each file's content, by which it is known under any name."""
    return _in_threads(_fingerprint, paths)


def require_readable(paths: Iterable[Path], read: Callable[[Path], Any]) -> None:
    def fault(path: Path) -> str | None:
        try:
            read(path)
        except UsageError as error:
            return str(error)
        return None

    faults = list(filter(None, _in_threads(fault, paths)))
    require(not faults, f"{len(faults):,} of the files must be mended or removed: {'; '.join(faults[:3])}")


def warn_of_left_out(paths: Sequence[str], why: str) -> None:
    if paths:
        kinds = Counter(Path(path).suffix.lower() or "no suffix" for path in paths).most_common(4)
        counts = ", ".join(f"{count:,} {suffix}" for suffix, count in kinds)
        warnings.warn(f"{len(paths):,} left out, {why} ({counts}), such as {paths[0]}", AuditWarning, stacklevel=1)


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _in_threads(function: Callable[[Path], Item], paths: Iterable[Path]) -> list[Item]:
    with ThreadPool(THREADS) as pool:
        return list(pool.imap(function, paths, chunksize=16))
