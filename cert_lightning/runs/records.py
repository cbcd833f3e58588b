"""The records and certificates of a run folder: a file for each, so that processes never share one."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from cert_lightning import tensor_files
from cert_lightning.certify.certificate import Certificate
from cert_lightning.errors import require
from cert_lightning.query.record import TENSORS, Record
from cert_lightning.query.target import ACROSS_BATCHES, same_outputs
from cert_lightning.runs.folder import has_results
from cert_lightning.runs.stored import finished_ids, outlines, path_of, read_record


class RecordStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, input_id: str) -> bool:
        return path_of(self.folder, "records", input_id).exists()

    def write(self, record: Record) -> None:
        """The record goes last: an input is finished only when all its files are whole."""
        certificate = path_of(self.folder, "certificates", record.id)
        if record.certificate:
            record.certificate.save(certificate)
        else:  # an interrupted attempt may have left one
            certificate.unlink(missing_ok=True)
        tensors = {name: tensor for name in TENSORS if (tensor := getattr(record, name)) is not None}
        fields = record.row() | {
            "trace": record.trace,
            "detections": {name: asdict(detection) for name, detection in record.detections.items()},
            "progress_queries": record.progress_queries,
        }
        tensor_files.write(path_of(self.folder, "records", record.id), "record", fields, tensors)

    def require_same_answer(self, answer: Tensor | None) -> None:
        """Compare the model's scores for the first input with those of before: a callable has no weights to hash."""
        path = self.folder / "probe.safetensors"
        if answer is None:
            return
        if not has_results(self.folder) or not path.exists():
            tensor_files.write(path, "probe", {}, {"answer": answer})
        with tensor_files.read(path, "probe") as (_, file):
            before = file.get_tensor("answer")
            same = before.shape == answer.shape and same_outputs(before, answer, ACROSS_BATCHES)
        require(same, f"cannot resume {self.folder}: the model's answers changed. Choose another --run_dir")

    def read(self, input_id: str) -> Record:
        record = read_record(self.folder, input_id, "pt")
        for name in TENSORS:  # they would keep the file mapped
            if (tensor := getattr(record, name)) is not None:
                setattr(record, name, tensor.clone())
        if record.lower_bound is not None:
            record.certificate = Certificate.load(path_of(self.folder, "certificates", input_id))
        return record


def read_records(folder: str | Path, whole: bool = True) -> Iterator[Record]:
    """The finished records of an attack's run folder, in input order. Unless `whole`, tensors are left on disk."""
    folder = Path(folder)
    return map(RecordStore(folder).read, finished_ids(folder)) if whole else outlines(folder)
