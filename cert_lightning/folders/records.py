"""The records and certificates of a run folder: a file for each, so that processes never share one."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from cert_lightning.core import tensor_files
from cert_lightning.folders.reading import finished_ids, outlines, path_of, read_record
from cert_lightning.query.certificate import Certificate
from cert_lightning.query.connection import Fingerprint
from cert_lightning.query.record import TENSORS, Record

FINGERPRINT = "probe.safetensors"


class RecordStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_final(self, input_id: str) -> bool:
        """An input that ended in an error or got no answers is tried again, unless the model was fooled."""
        if not path_of(self.folder, "records", input_id).exists():
            return False
        record = read_record(self.folder, input_id)
        return record.fooled or record.status not in ("error", "undecided")

    def rows(self) -> int:
        """All that the stored records account for."""
        return sum(record.queries + record.overhead + record.retries for record in outlines(self.folder))

    def write(self, record: Record) -> None:
        """The record goes last: an input is finished only when all its files are whole."""
        if path_of(self.folder, "records", record.id).exists():  # the earlier try's rows stay counted
            earlier = read_record(self.folder, record.id)
            record.overhead += earlier.queries + earlier.overhead
            record.retries += earlier.retries
        certificate = path_of(self.folder, "certificates", record.id)
        certificate.unlink(missing_ok=True)  # an interrupted try may have left one
        if record.certificate:
            record.certificate.save(certificate)
        tensors = {name: tensor for name in TENSORS if (tensor := getattr(record, name)) is not None}
        fields = record.row() | {
            "trace": record.trace,
            "detections": {name: asdict(detection) for name, detection in record.detections.items()},
            "progress_queries": record.progress_queries,
        }
        tensor_files.write(path_of(self.folder, "records", record.id), "record", fields, tensors)

    def write_fingerprint(self, fingerprint: Fingerprint | None) -> None:
        (self.folder / FINGERPRINT).unlink(missing_ok=True)
        if fingerprint:
            tensor_files.write(self.folder / FINGERPRINT, "probe", {}, vars(fingerprint))

    def read_fingerprint(self, first_input: Tensor | None) -> Fingerprint | None:
        if not (self.folder / FINGERPRINT).exists():
            return None
        with tensor_files.read(self.folder / FINGERPRINT, "probe") as (_, file):
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if "answer" in tensors and first_input is not None:  # format 1 holds only the first input's scores
                return Fingerprint(first_input, tensors["answer"][None])
            return Fingerprint(**tensors)

    def read(self, input_id: str) -> Record:
        record = read_record(self.folder, input_id, "pt")
        for name in TENSORS:  # they would keep the file mapped
            if (tensor := getattr(record, name)) is not None:
                setattr(record, name, tensor.clone())
        if record.lower_bound is not None:
            record.certificate = Certificate.load(path_of(self.folder, "certificates", input_id))
        return record


class StoredRecords(Sequence[Record]):
    """Each is read when it is asked for, so memory does not grow with the run."""

    def __init__(self, folder: Path) -> None:
        self.store, self.ids = RecordStore(folder), finished_ids(folder)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.ids[index]
        return list(map(self.store.read, chosen)) if isinstance(index, slice) else self.store.read(chosen)


def read_records(folder: str | Path, whole: bool = True) -> Sequence[Record]:
    """The finished records of an attack's run folder, in input order. Unless `whole`, tensors are left on disk."""
    folder = Path(folder).expanduser()
    return StoredRecords(folder) if whole else list(outlines(folder))
