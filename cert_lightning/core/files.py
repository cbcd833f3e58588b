"""Atomic writes, safe file names, format versions, and the files that ship with the package."""

import hashlib
import os
import re
from pathlib import Path

from cert_lightning.core.errors import require

_PACKAGE = Path(__file__).parent.parent
# A wheel carries configs/ and checkpoints/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def find_config(path: str) -> str:
    """A config that ships with the package is found from any folder."""
    shipped = path.startswith("configs/") and not Path(path).exists() and (BUNDLED / path).is_file()
    return str(BUNDLED / path) if shipped else path


def write_atomically(path: Path, content: bytes | str, durable: bool = True) -> None:
    """Leave either the old file or the whole new one, however the process ends: if `durable`, by a power cut too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def safe_name(text: str) -> str:
    """A file name for any text. Text that is already a plain name stays as it is; the rest gains a hash."""
    if re.fullmatch(r"\w[\w.-]{0,99}", text, re.ASCII):
        return text
    readable = re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII).lstrip(".-")[-80:]
    return f"{readable}~{hashlib.sha256(os.fsencode(text)).hexdigest()[:10]}"


def check_format(found: object, known: int, path: Path) -> None:
    """Every format's later versions only add to it, so a reader of one reads all before it."""
    require(found in range(1, known + 1), f"{path} has format version {found}, and this release reads up to {known}")
