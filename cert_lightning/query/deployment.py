"""Before any attack: prepare the detectors, and count what they flag in benign traffic."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from cert_lightning.core.streams import stream
from cert_lightning.query.benign import Benign
from cert_lightning.query.connection import Connection
from cert_lightning.query.guards import Detector
from cert_lightning.query.record import Detection
from cert_lightning.query.scheduler import ask

SCENES = 0.1  # as a share of the benign inputs, for a detector that judges each shot by itself

Flags = list[bool]


@dataclass(frozen=True)
class Deployed:
    name: str
    detector: Detector
    on_benign: Detection
    streams: Sequence[Flags] = ()  # of benign users who each make as many queries as an attack may

    def on_streams_of(self, queries: int) -> Detection:
        """`on_benign`, with the benign users who are flagged within so many queries."""
        streams = [flags[:queries] for flags in self.streams if len(flags) >= queries > 0]
        return replace(self.on_benign, streams=len(streams), flagged_streams=sum(map(any, streams)))


def names_of(detectors: Sequence[Detector]) -> list[str]:
    """Their classes' names, numbered from the second of a kind."""
    kinds = [type(detector).__name__ for detector in detectors]
    return [f"{kind} {kinds[: index + 1].count(kind)}".removesuffix(" 1") for index, kind in enumerate(kinds)]


def logits_of(connection: Connection) -> Callable[[Tensor], Tensor]:
    """The model as a detector may call it."""
    return lambda inputs: connection.logits(ask(connection, inputs))


def deploy(detectors: Sequence[Detector], connection: Connection, benign: Benign, budget: int = 0) -> list[Deployed]:
    """Each is measured on the benign inputs that it has not learnt from, and given a `budget`, on streams that long."""
    return [
        _measured(name, *detector.prepare(logits_of(connection), benign), budget)
        for name, detector in zip(names_of(detectors), detectors, strict=True)
    ]


def _measured(name: str, detector: Detector, benign: Benign, budget: int) -> Deployed:
    def flags_of_one_user(batches: Iterable[Tensor]) -> Flags:
        watcher = detector.watch(stream("benign", name))
        return [flag for batch in batches for flag in watcher(batch).tolist()]

    flags = flags_of_one_user(benign.batches())
    found = Detection(detector.threshold, false_positives=sum(flags), benign=len(flags))
    if not (length := min(budget, len(flags))):
        return Deployed(name, detector, found)

    starts = range(0, len(flags) - length + 1, length)
    streams = [flags[start : start + length] for start in starts]
    if detector.remembers:  # each later user starts with an empty store
        streams[1:] = [flags_of_one_user(benign[start : start + length].batches()) for start in starts[1:]]

    scenes, shots = (len(streams), length) if detector.remembers else (int(SCENES * len(flags)), 1)
    retaken = [flag for at in range(scenes) for flag in flags_of_one_user(benign[at : at + 1].retakes(shots))]
    return Deployed(name, detector, replace(found, shots=len(retaken), flagged_shots=sum(retaken)), streams)
