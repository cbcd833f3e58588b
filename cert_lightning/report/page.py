"""report.html: one self-contained page, with no script."""

import base64
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
from torch import Tensor

from cert_lightning.domains import Images
from cert_lightning.files import write_atomically
from cert_lightning.report import tables
from cert_lightning.runs.folder import read_manifest
from cert_lightning.runs.records import RecordStore, read_records

GALLERY_INPUTS = 12
LISTED_INPUTS = 1000


def write_page(folder: Path, summary: dict[str, Any]) -> Path:
    manifest = read_manifest(folder)
    records = list(islice(read_records(folder, whole=False), LISTED_INPUTS))
    shown = islice((record for record in records if record.distance is not None), GALLERY_INPUTS)
    names = dict(enumerate(manifest["classes"] or []))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "number": tables.number,
        "percent": tables.percent,
        "png": _data_url,
        "class_name": lambda label: "-" if label is None else names.get(label, f"class {label}"),
    }
    page = environment.get_template("page.html").render(
        manifest=manifest,
        summary=summary,
        tables=tables,
        records=records,
        gallery=[RecordStore(folder).read(record.id) for record in shown],
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"


def _data_url(image: Tensor) -> str:
    return "data:image/png;base64," + base64.b64encode(Images().encode(image)).decode()
