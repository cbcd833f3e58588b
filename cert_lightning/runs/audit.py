"""One audit from start to end. `cl.evaluate` and the Lightning module are two doors to it."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from cert_lightning.core.errors import IncompleteError, UsageError, require
from cert_lightning.core.streams import digest
from cert_lightning.domains.base import Domain
from cert_lightning.folders.records import RecordStore
from cert_lightning.folders.reuse import require_same_model
from cert_lightning.models.calibration import Calibration
from cert_lightning.models.identity import code_digest, package_of
from cert_lightning.query.benign import Benign
from cert_lightning.query.checks import MOST_CHECK_ROWS
from cert_lightning.query.engine import Engine, most_rows
from cert_lightning.query.episode import Input
from cert_lightning.query.guards import defended_identity
from cert_lightning.query.meter import Meter
from cert_lightning.query.record import Record
from cert_lightning.query.settings import Settings
from cert_lightning.targets import Target


class Process(NamedTuple):
    """One of those that share a run."""

    rank: int = 0
    size: int = 1
    gather: Callable[[str], list[str]] = lambda message: [message]  # waits for all, and gives each one's

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for the others at the end. If one had to stop, all do."""
        try:
            yield
        except IncompleteError as error:
            self.gather(str(error))
            raise
        for message in self.gather(""):
            require(not message, message, IncompleteError)


@dataclass(frozen=True, kw_only=True)
class Audit:
    target: Target
    inputs: Sequence[Input]
    domain: Domain
    settings: Settings
    benign: Benign = field(default_factory=Benign)
    class_names: Sequence[str] | None = None
    labelled_classes: int | None = None  # how many classes the inputs' labels are from, if that is known
    calibration: Calibration | None = None  # of a threshold, with the rows that it took as `overhead`
    overhead: int = 0

    def run(self, folder: Path | None = None, process: Process = Process()) -> Iterator[Record]:  # noqa: B008
        """The records of this process's inputs, as they end. A `folder` keeps them, and those it has are left out."""
        store = RecordStore(folder) if folder else None
        with self.target.serving():
            with process.together():
                engine = Engine(self.target, self.inputs, self.domain, self.settings, self._meter(store, process.rank))
                engine.unbilled = self.overhead
                self._check_classes(engine.connection.classes)
                if store and process.rank == 0:
                    self._reuse(engine, store)
            share = self.inputs[process.rank :: process.size]
            with process.together():
                unfinished = [item for item in share if not (store and store.is_final(item.id))]
                for record in engine.run(unfinished, self.benign):
                    if store:
                        store.write(record)
                    yield record

    def contents(self) -> dict[str, Any]:
        """What must stay the same for a folder to resume, besides the settings."""
        attack, detectors = self.settings.attack, self.settings.detectors
        parts = [attack, *vars(attack).values(), *detectors]
        own = [part for part in parts if hasattr(part, "arguments") and package_of(part) != "cert_lightning"]
        networks = [each.auxiliary.identity for each in detectors if hasattr(each, "auxiliary")]
        return {
            "model": defended_identity(self.target, self.settings.defenses),
            "surrogate": attack.surrogate_identity(),
            "denoiser": attack.sampler_identity(),
            "detectors' networks": networks or None,
            "attack's or detectors' code": code_digest(own) if own else None,
            "calibration": self.calibration and asdict(self.calibration),
            "data": _data_digest(self.inputs),
            "benign data": digest_of_batches(self.benign.batches()) if detectors else None,
            "ids": [item.id for item in self.inputs],
            "classes": self.class_names and list(self.class_names),
        }

    def _meter(self, store: RecordStore | None, rank: int) -> Meter:
        """Where queries are capped or may cost money, say first how many there can be."""
        limit = self.settings.max_queries
        if limit is None and not self.target.remote:
            return Meter(None)
        meter = Meter(limit, store.folder / "queries.json", store.rows()) if store else Meter(limit)
        if rank == 0:
            left = sum(not (store and store.is_final(item.id)) for item in self.inputs)
            worst = left * most_rows(self.target, self.settings) + MOST_CHECK_ROWS
            capped = "" if limit is None else f", and max_queries leaves {max(meter.left(), 0):,}"
            print(f"These {left:,} inputs take at most {worst:,} queries, retries apart{capped}.", flush=True)
        meter.charge(self.overhead)
        return meter

    def _check_classes(self, outputs: int | None) -> None:
        """Labels from one set of classes mean nothing to a model of another."""
        names = self.labelled_classes
        fits = not (names and outputs) or names == outputs
        require(
            fits, f"the labels are for {names} classes, and the model has {outputs}: attack unlabelled inputs instead"
        )

    def _reuse(self, engine: Engine, store: RecordStore) -> None:
        finished = [item for item in self.inputs if store.is_final(item.id)]
        if not finished:
            store.write_fingerprint(engine.connection.fingerprint)
            return
        reason = require_same_model(engine.connection, store, lambda: engine.replay(finished, store.read))
        print(f"Reusing {len(finished)} of {len(self.inputs)} inputs' results from {store.folder}: {reason}.")


def digest_of_batches(batches: Iterable[Tensor]) -> str:
    return hashlib.sha256("".join(map(digest, batches)).encode()).hexdigest()


def _data_digest(inputs: Sequence[Input]) -> str:
    """A hash of the inputs as the model gets them, with their labels."""
    state = hashlib.sha256()
    for item in inputs:
        try:
            content = digest(item.read(), *item.attached().values())
        except UsageError:  # its record will say why
            content = "unreadable"
        state.update(ascii((item.id, item.label, item.target, content)).encode())
    return state.hexdigest()
