"""A run folder belongs to one set of settings, and to one process at a time."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import filelock
import yaml

from cert_lightning.core.configured import agree
from cert_lightning.core.errors import FolderInUseError, UsageError, first_line, require
from cert_lightning.core.files import check_format, write_atomically
from cert_lightning.folders.migration import upgraded_settings, without_later_defaults

FORMAT = 3
# These change how fast a run goes, and not what it computes.
FREE_TO_CHANGE = (
    "trainer",
    "run_dir",
    "require",
    "upload_inputs",
    "processes_per_device",
    "ckpt_path",
    "data.workers",
    "model.batch_size",
    "model.device",
    "model.max_queries",
    "model.attack.denoiser.variance",  # it is compared as a part of the denoiser
    *(f"model.target.{name}" for name in ("concurrency", "rate", "timeout", "token_env")),
)
# The trainer's settings that make a fit a short trial, and the others that change its result.
TRIAL = ("fast_dev_run", "limit_train_batches", "overfit_batches")
RECIPE = (
    *TRIAL,
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time"),
    *("precision", "accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "sync_batchnorm"),
    *("limit_val_batches", "val_check_interval", "check_val_every_n_epoch"),
)
ONLOOKERS = re.compile("(Checkpoint|Monitor|ProgressBar|Summary)$")  # callbacks that change no weights


class RunFolder:
    def __init__(self, config: dict[str, Any], name: str = "run") -> None:
        self.config = config
        self.settings = without_later_defaults(dict(_flatten(config)))
        key = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()[:8]
        is_trial = any(config.get("trainer", {}).get(setting) for setting in TRIAL)
        name = f"{name}-trial" if is_trial else name
        self.path = Path(config.get("run_dir") or f"runs/{name}-{key}").expanduser()

    def recipe(self) -> dict[str, Any]:
        """The trainer's settings on which the result of a fit depends."""
        return _recipe(self.config["trainer"])

    @contextmanager
    def claim(self, **contents: Any) -> Iterator[None]:
        """Lock the folder. One that holds results must be for the same settings and `contents`."""
        manifest = self.path / "run.json"
        self.path.mkdir(parents=True, exist_ok=True)
        require(
            is_free_for(manifest, "settings", "seed_everything"),
            f"{self.path} holds files that are not a run's: choose another --run_dir",
        )
        try:
            lock = filelock.FileLock(self.path / ".lock", blocking=False).acquire()
        except filelock.Timeout:
            raise FolderInUseError(f"another run is using {self.path}") from None
        with lock:
            current = {"format": FORMAT, "settings": self.settings, **contents}
            if has_results(self.path):
                self._refuse_changes(read_manifest(self.path), json.loads(json.dumps(current)))
            else:
                write_atomically(manifest, json.dumps(current, indent=1))
                write_atomically(self.path / "config.yaml", yaml.safe_dump(self.config, sort_keys=False))
            yield

    def _refuse_changes(self, stored: dict[str, Any], current: dict[str, Any]) -> None:
        old, new = upgraded_settings(stored, current["settings"], self.path), current["settings"]
        if "recipe" in current:
            old, new = old | self._stored_recipe(stored), new | current["recipe"]
        if "recipe" in stored:  # a fit knows its data by a hash, so that may move
            old["data.root"] = new.get("data.root")
        changes = [f"{key} was {old.get(key)}" for key in old | new if old.get(key) != new.get(key)]
        contents = [key for key in current if key in stored and key not in ("format", "settings", "classes", "recipe")]
        changes = changes or [f"the {key} changed" for key in contents if not agree(stored[key], current[key])]
        require(not changes, f"cannot resume {self.path}: {', '.join(changes[:3])}. Choose another --run_dir")

    def _stored_recipe(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Before format 3, only config.yaml held it."""
        if "recipe" in manifest:
            return dict(manifest["recipe"])
        return _recipe(yaml.safe_load((self.path / "config.yaml").read_text())["trainer"])


def is_free_for(manifest: Path, *keys: str | int) -> bool:
    """Whether its folder is empty, or it is one of ours: with a format, and something at these nested keys."""
    if not manifest.exists():
        return not any(manifest.parent.glob("[!.]*"))
    try:
        stored = json.loads(manifest.read_bytes())
        return isinstance(stored["format"], int) and reduce(getitem, keys, stored) is not None
    except (LookupError, TypeError, ValueError):
        return False


def has_results(folder: Path) -> bool:
    return any(
        next(folder.glob(pattern), None)
        for pattern in ("records/[!.]*", "queries/[!.]*", "*.ckpt", "model.safetensors", "tradeoff.json")
    )


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        require("seed_everything" in manifest["settings"], f"{path} is not one of cert_lightning's")
        check_format(manifest["format"], FORMAT, path)
    except (OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise UsageError(f"cannot read {path}: {first_line(error)}") from error
    return manifest


def _recipe(trainer: dict[str, Any]) -> dict[str, Any]:
    given = trainer.get("callbacks") or []
    callbacks = [
        each for each in (given if isinstance(given, list) else [given]) if not ONLOOKERS.search(each["class_path"])
    ]
    settings = {key: trainer.get(key) for key in RECIPE} | {"callbacks": callbacks or None}
    return {f"trainer.{key}": value for key, value in settings.items() if value is not None}


def _flatten(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The settings under the names that they have on the command line."""
    for key, value in config.items():
        if prefix + key in FREE_TO_CHANGE:
            continue
        if isinstance(value, dict):
            yield from _flatten(value, prefix if key == "init_args" else f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value
