"""Certifiable black-box attacks. Names are imported on first use, so that `--help` need not wait for torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cert_lightning import attacks, defenses, detectors
    from cert_lightning.certify import noise
    from cert_lightning.certify.certificate import Certificate
    from cert_lightning.certify.denoising import DiffusionDenoiser
    from cert_lightning.domains import Audio, Images
    from cert_lightning.errors import UsageError
    from cert_lightning.evaluation import evaluate
    from cert_lightning.models import Architecture, Enlarged, Verifier, calibrate, load
    from cert_lightning.query.record import Record
    from cert_lightning.query.verification import verify
    from cert_lightning.runs import metrics
    from cert_lightning.runs.records import read_records

__all__ = [
    "Architecture",
    "Audio",
    "Certificate",
    "DiffusionDenoiser",
    "Enlarged",
    "Images",
    "Record",
    "UsageError",
    "Verifier",
    "attacks",
    "calibrate",
    "defenses",
    "detectors",
    "evaluate",
    "load",
    "metrics",
    "noise",
    "read_records",
    "verify",
]

_MODULES = {
    "attacks": "attacks",
    "defenses": "defenses",
    "detectors": "detectors",
    "metrics": "runs.metrics",
    "noise": "certify.noise",
}
_HOMES = {
    "Architecture": "models",
    "Audio": "domains",
    "Certificate": "certify.certificate",
    "DiffusionDenoiser": "certify.denoising",
    "Enlarged": "models",
    "Images": "domains",
    "Record": "query.record",
    "UsageError": "errors",
    "Verifier": "models",
    "calibrate": "models",
    "evaluate": "evaluation",
    "load": "models",
    "read_records": "runs.records",
    "verify": "query.verification",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{(_MODULES | _HOMES)[name]}")
    return module if name in _MODULES else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
