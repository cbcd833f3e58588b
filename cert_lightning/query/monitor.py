"""A run's detectors with their false positives, and what they flag in one input's attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from cert_lightning.core.streams import stream
from cert_lightning.query.benign import Benign
from cert_lightning.query.connection import Connection
from cert_lightning.query.guards import Detector
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.record import Detection, Record
from cert_lightning.query.scheduler import ask


@dataclass(frozen=True)
class Deployed:
    name: str
    detector: Detector
    on_benign: Detection


def names_of(detectors: Sequence[Detector]) -> list[str]:
    """Their classes' names, numbered from the second of a kind."""
    kinds = [type(detector).__name__ for detector in detectors]
    return [f"{kind} {kinds[: index + 1].count(kind)}".removesuffix(" 1") for index, kind in enumerate(kinds)]


def logits_of(connection: Connection) -> Callable[[Tensor], Tensor]:
    """The model as a detector may call it."""
    return lambda inputs: connection.logits(ask(connection, inputs))


def deploy(detectors: Sequence[Detector], connection: Connection, benign: Benign) -> list[Deployed]:
    """Prepare each detector, and show it the benign inputs that are left as one user's queries."""
    deployed = []
    for name, given in zip(names_of(detectors), detectors, strict=True):
        detector, unseen = given.prepare(logits_of(connection), benign)
        watcher = detector.watch(stream("benign", name))
        flags = [flag for batch in unseen.batches() for flag in watcher(batch).tolist()]
        measured = Detection(detector.threshold, false_positives=sum(flags), benign=len(flags))
        deployed.append(Deployed(name, detector, measured))
    return deployed


class Monitor:
    def __init__(self, deployed: Sequence[Deployed], ledger: Ledger, streams: Callable[[str], Generator]) -> None:
        self.deployed, self.ledger = deployed, ledger
        self.watchers = [item.detector.watch(streams(f"detector {index}")) for index, item in enumerate(deployed)]
        self.detections = {item.name: replace(item.on_benign) for item in deployed}
        self.by_any = Detection()
        self.rejected = 0

    def inspect(self, queries: Tensor) -> Tensor:
        """Which of these queries, which are not billed yet, are rejected."""
        flagged, rejected = torch.zeros(2, len(queries), dtype=torch.bool)
        for item, watcher in zip(self.deployed, self.watchers, strict=True):
            flags = watcher(queries)
            if flags.any():
                self._count(self.detections[item.name], flags)
                flagged |= flags
                rejected |= flags & item.detector.reject
        if flagged.any():
            self._count(self.by_any, flagged)
            self.rejected += int(rejected.sum())
        return rejected

    def noted_in(self, record: Record) -> Record:
        rates = [each.false_positives / each.benign for each in self.detections.values() if each.benign]
        return replace(
            record,
            detected=self.by_any.flagged > 0,
            queries_to_detection=self.by_any.first,
            flagged_queries=self.by_any.flagged,
            false_positive_rate=min(1.0, sum(rates)) if rates else None,
            detections=self.detections,
        )

    def _count(self, detection: Detection, flags: Tensor) -> None:
        detection.flagged += int(flags.sum())
        detection.first = detection.first or self.ledger.queries + int(flags.nonzero()[0]) + 1
