"""Reading a run folder's records, with or without torch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cert_lightning.core import tensor_files
from cert_lightning.core.errors import require
from cert_lightning.core.files import safe_name
from cert_lightning.folders.run import read_manifest
from cert_lightning.query.record import Detection, Record

SCORE_ATTACKS = (".Bandit", ".NES", ".Parsimonious", ".SignHunter", ".SimBA", ".Square", ".ZOSignSGD")  # of release 0.2


def path_of(folder: Path, kind: str, input_id: str) -> Path:
    return folder / kind / f"{safe_name(input_id)}.safetensors"


def finished_ids(folder: Path) -> list[str]:
    manifest = read_manifest(folder)
    require("ids" in manifest, f"{folder} is not an attack's run folder")
    return [input_id for input_id in manifest["ids"] if path_of(folder, "records", input_id).exists()]


def read_record(folder: Path, input_id: str, tensors: str | None = None) -> Record:
    """`tensors` is pt for torch's or np for NumPy's arrays. By default they are left on disk."""
    with tensor_files.read(path_of(folder, "records", input_id), "record", tensors or "np") as (fields, file):
        fields["trace"] = [tuple(point) for point in fields["trace"]]
        fields["detections"] = {name: Detection(**found) for name, found in fields.get("detections", {}).items()}
        if "wrong_answers" not in fields:
            fields |= _added_in_format_3(fields, read_manifest(folder)["settings"])
        return Record(**fields, **{name: file.get_tensor(name) for name in file.keys() if tensors})  # noqa: SIM118


def _added_in_format_3(fields: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Earlier records leave the bound to the run's settings. A certificate's `epsilon` bounded only its centre."""
    if "model.attack.p" in settings:
        cut_off = fields["alpha"] is None and fields["status"] in ("abstained", "blocked")
        return {"wrong_answers": None, "alpha": settings["model.attack.alpha"] if cut_off else fields["alpha"]}
    is_sparse = settings["model.attack.class_path"].endswith(("PointWise", "SparseEvo"))
    feedback = "scores" if any(str(value).endswith(SCORE_ATTACKS) for value in settings.values()) else "labels"
    norm = settings.get("model.attack.norm", "l0" if is_sparse else "l2")
    return {"wrong_answers": None, "norm": norm, "epsilon": settings.get("model.attack.epsilon"), "feedback": feedback}


def outlines(folder: Path) -> Iterator[Record]:
    """The finished records in input order, without their tensors and certificates."""
    return (read_record(folder, input_id) for input_id in finished_ids(folder))
