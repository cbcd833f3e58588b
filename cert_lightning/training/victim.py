"""The target of an extraction. Its answers are kept on disk, so that a resumed fit pays for none twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Generator, Tensor

from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.core import tensor_files
from cert_lightning.core.configured import agree
from cert_lightning.core.errors import require
from cert_lightning.core.streams import stream
from cert_lightning.domains.base import Domain
from cert_lightning.folders.records import RecordStore
from cert_lightning.folders.reuse import require_same_model
from cert_lightning.models.inference import refusing_training_mode
from cert_lightning.query import checks
from cert_lightning.query.benign import Benign
from cert_lightning.query.connection import Connection
from cert_lightning.query.deployment import deploy
from cert_lightning.query.engine import REPLAYED
from cert_lightning.query.guards import Defense, Detector, defended_identity
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.meter import Meter
from cert_lightning.query.oracle import Oracle
from cert_lightning.query.record import Record
from cert_lightning.query.scheduler import Job, Result, Scheduler
from cert_lightning.targets import Target
from cert_lightning.targets.outputs import labels_of


@dataclass
class Victim:
    """One user's way to a target, through the engine's oracle. Queries are 8-bit images."""

    target: Target
    defenses: Sequence[Defense]
    detectors: Sequence[Detector]
    budget: int
    max_queries: int | None

    def connect(self, example: Tensor, domain: Domain, benign: Benign, seed: int, folder: Path | None) -> None:
        """Make the first checks. Without a `folder` nothing is kept."""
        self.seed, self.folder, self.noise = seed, folder, Generator()
        self.identity = defended_identity(self.target, self.defenses)
        self.connection = Connection(self.target, meter=Meter(self.max_queries, folder and folder / "queries.json"))
        with self.target.serving():
            checks.check(self.connection, example, domain, rounded=True)
            with refusing_training_mode():
                for guard in (*self.defenses, *self.detectors):
                    guard.to(self.target.device)
                    guard.check_input(example)
            for defense in self.defenses if self.connection.output == "labels" else ():
                require(not defense.needs_scores, f"{defense} needs scores, and the model returns labels")
            deployed = deploy(self.detectors, self.connection, benign)
            self.ledger = Ledger(self.budget)
            self.oracle = Oracle(
                self.connection, self.ledger, domain, self._stream, self.defenses, deployed, rounded=True
            )
            self._run(self.oracle.open(example, {}))
            if folder:
                self._check_folder(folder)

    def query(self, make: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """The next queries' pixels and outputs. Stored ones are not made or sent again, but the detectors see them."""
        name = f"{self.ledger.queries:09}"
        if stored := self._read(name):
            pixels, outputs = stored
            with self.target.serving():
                self.oracle.inspect(pixels / 255)
            self.ledger.bill(len(pixels), seen=0)
            self.ledger.unanswered += int((labels_of(outputs) == NO_ANSWER).sum())
            return stored
        self._reseed(name)
        answers = self._run(self.oracle.query(make()))
        return self._write(name, answers.received, answers.outputs)

    def consult(self, name: str, images: Tensor) -> Tensor:
        """Its labels for images that only measure the copy. They are overhead, and no detector sees them."""
        if not (stored := self._read(name)):
            self._reseed(name)
            stored = self._write(name, images, self._run(self.oracle.consult(images)))
        return labels_of(stored[1])

    def record(self) -> Record:
        """The counts so far. Overhead is every other row that was sent, over all resumes."""
        queries = self.ledger.queries
        overhead = max(0, self.connection.meter.spent - queries)
        counts = Record("extraction", queries=queries, overhead=overhead, unanswered=self.ledger.unanswered)
        return self.oracle.monitor.noted_in(counts)

    def _run(self, job: Job[Result]) -> Result:
        with self.target.serving():
            (result,) = Scheduler[Result](self.connection).run([job])
        return result

    def _stream(self, purpose: str) -> Generator:
        return self.noise if purpose.startswith("defense") else stream(self.seed, purpose)

    def _reseed(self, name: str) -> None:
        """The defenses' draws for a batch do not depend on which earlier batches were read from disk."""
        self.noise.set_state(stream(self.seed, "defense", name).get_state())

    def _check_folder(self, folder: Path) -> None:
        store, names = RecordStore(folder), sorted(path.stem for path in folder.glob("queries/[!.]*"))
        if names and (stored := self._read(names[0])):
            require_same_model(self.connection, store, lambda: self._share_repeated(*stored))
        else:
            store.write_fingerprint(self.connection.fingerprint)

    def _share_repeated(self, pixels: Tensor, outputs: Tensor) -> float | None:
        labels = labels_of(outputs)
        answered = (labels != NO_ANSWER).nonzero()[:REPLAYED, 0]
        if not len(answered) or self.connection.random or any(defense.random for defense in self.defenses):
            return None
        again = labels_of(self._run(self.oracle.consult(pixels[answered] / 255)))
        return float((again == labels[answered]).float().mean())

    def _read(self, name: str) -> tuple[Tensor, Tensor] | None:
        if not self.folder or not (path := self.folder / "queries" / f"{name}.safetensors").exists():
            return None
        with tensor_files.read(path, "answers") as (fields, file):
            is_same = agree(fields["target"], self.identity)
            require(is_same, f"cannot resume {self.folder}: the target changed. Choose another --run_dir")
            return file.get_tensor("pixels").clone(), file.get_tensor("outputs").clone()

    def _write(self, name: str, images: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (images * 255).round().to(torch.uint8)
        if self.folder:
            path = self.folder / "queries" / f"{name}.safetensors"
            tensor_files.write(path, "answers", {"target": self.identity}, {"pixels": pixels, "outputs": outputs})
        return pixels, outputs
