"""The records and certificates of a run folder: a file for each, so that processes never share one."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from cert_lightning import tensor_files
from cert_lightning.certify.certificate import Certificate
from cert_lightning.errors import require
from cert_lightning.files import safe_name, write_atomically
from cert_lightning.query.record import COLUMNS, TENSORS, Record
from cert_lightning.query.referee import ACROSS_BATCHES, same_outputs
from cert_lightning.runs.folder import has_results, read_manifest

FORMAT = 1


class RecordStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, kind: str, input_id: str) -> Path:
        return self.folder / kind / f"{safe_name(input_id)}.safetensors"

    def __contains__(self, input_id: str) -> bool:
        return self.path("records", input_id).exists()

    def write(self, record: Record) -> None:
        """The record goes last: an input is finished only when all its files are whole."""
        if record.certificate:
            record.certificate.save(self.path("certificates", record.id))
        else:  # an interrupted attempt may have left one
            self.path("certificates", record.id).unlink(missing_ok=True)
        tensors = {name: tensor for name in TENSORS if (tensor := getattr(record, name)) is not None}
        fields = record.row() | {"trace": record.trace}
        tensor_files.write(self.path("records", record.id), "record", FORMAT, fields, tensors)

    def require_same_answer(self, answer: Tensor | None) -> None:
        """Compare the model's scores for the first input with those of before: a callable has no weights to hash."""
        path = self.folder / "probe.safetensors"
        if answer is None:
            return
        if not has_results(self.folder) or not path.exists():
            tensor_files.write(path, "probe", FORMAT, {}, {"answer": answer})
        with tensor_files.read(path, "probe", FORMAT) as (_, file):
            before = file.get_tensor("answer")
            same = before.shape == answer.shape and same_outputs(before, answer, ACROSS_BATCHES)
        require(same, f"cannot resume {self.folder}: the model's answers changed. Choose another --run_dir")

    def read(self, input_id: str, whole: bool = True) -> Record:
        """Unless `whole`, the tensors and the certificate are left on disk."""
        with tensor_files.read(self.path("records", input_id), "record", FORMAT) as (fields, file):
            tensors = {name: file.get_tensor(name).clone() for name in file.keys() if whole}  # noqa: SIM118
            fields["trace"] = [tuple(point) for point in fields["trace"]]
            record = Record(**fields, **tensors)
        if whole and record.lower_bound is not None:
            record.certificate = Certificate.load(self.path("certificates", input_id))
        return record


def read_records(folder: str | Path, whole: bool = True) -> Iterator[Record]:
    """The finished records of an attack's run folder, in input order."""
    store, manifest = RecordStore(Path(folder)), read_manifest(Path(folder))
    require("ids" in manifest, f"{folder} is not an attack's run folder")
    return (store.read(input_id, whole) for input_id in manifest["ids"] if input_id in store)


def write_table(records: Iterable[Record], path: Path) -> None:
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(map(_cell, record.row().values()) for record in records)
    write_atomically(path, table.getvalue())


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
