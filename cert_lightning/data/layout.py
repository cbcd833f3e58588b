"""What a folder holds: its files, with the labels and splits that a CSV file or its subfolders give them."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cert_lightning.core.errors import require
from cert_lightning.data.splits import warn_of_left_out
from cert_lightning.data.tables import read_table
from cert_lightning.domains.base import Domain

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Entry(NamedTuple):
    path: str
    label: str | None
    split: str  # train, where nothing says otherwise


def read_layout(
    root: Path, domain: Domain, labels: str | None, unlabelled: bool, classes: Sequence[str]
) -> list[Entry]:
    table = Path(labels or root / "labels.csv").expanduser()
    if not unlabelled and (labels or table.exists()):
        return _from_table(root, domain, table)
    paths = files_under(root, domain)
    splits = {} if any(_top(path) in classes for path in paths) else _split_folders(paths)
    entries = [
        Entry(path, None if unlabelled else _top(path.partition("/")[2] if splits else path), splits.get(path, "train"))
        for path in paths
        if path in splits or not splits
    ]
    loose = next((entry.path for entry in entries if entry.label is None), None)
    is_mixed = loose and any(entry.label for entry in entries)
    require(not is_mixed, f"{loose} is in no class folder: move it, or set data.unlabelled")
    return entries


def files_under(folder: Path, domain: Domain) -> list[str]:
    """The paths of the domain's files below a folder, links included, without hidden files and folders."""
    require(folder.is_dir(), f"the folder {folder} does not exist: set --data.root")
    paths = list(_walk(folder))
    others = [path for path in paths if not _is_of(domain, path) and path != "labels.csv"]
    warn_of_left_out(others, f"since they are no {domain.name} files that can be read")
    found = [path for path in paths if _is_of(domain, path)]
    require(found, f"there are no {domain.name} files in {folder}")
    return found


def _from_table(root: Path, domain: Domain, table: Path) -> list[Entry]:
    rows: dict[str, tuple[str, str]] = {}
    for given, label, split in read_table(table, ["path", "label"], optional=["split"]):
        path = PurePosixPath(given).as_posix()
        require((root / path).is_file(), f"{table} lists {path}, which is not in {root}")
        require(rows.setdefault(path, (label, split)) == (label, split), f"{table} gives {path} two labels or splits")
    unlisted = [path for path in _walk(root) if _is_of(domain, path) and not rows.keys() & {path, str(root / path)}]
    warn_of_left_out(unlisted, f"since {table.name} does not list them")
    if not any(split for _, split in rows.values()):
        splits = _split_folders(list(rows)) or dict.fromkeys(rows, "train")
        return [Entry(path, rows[path][0], split) for path, split in splits.items()]
    for path, (_, split) in rows.items():
        require(split.lower() in SPLITS, f"{table} gives {path} the split {split!r}: use train, val or test")
    return [Entry(path, label, SPLITS[split.lower()]) for path, (label, split) in rows.items()]


def _split_folders(paths: list[str]) -> dict[str, str]:
    """The split of each path, if the top folders are splits. A lone train among other folders is a class."""
    splits = {path: split for path in paths if (split := SPLITS.get((_top(path) or "").lower()))}
    found = set(splits.values())
    if len(splits) < len(paths) and not found > {"train"}:
        return {}
    warn_of_left_out([path for path in paths if path not in splits], "since they are in no split's folder")
    return splits


def _top(path: str) -> str | None:
    return path.partition("/")[0] if "/" in path else None


def _is_of(domain: Domain, path: str) -> bool:
    return path.lower().endswith(domain.readable)


def _walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """A link back to a folder above would list every file again, under other labels."""
    if (resolved := folder.resolve()) in above:
        return
    for entry in sorted(folder.glob("[!.]*")):
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}{entry.name}/", (*above, resolved))
        else:
            yield prefix + entry.name
