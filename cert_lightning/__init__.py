"""Certifiable black-box attacks. Names are imported on first use, so that `--help` need not wait for torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cert_lightning import attacks, defenses, detectors, metrics, targets
    from cert_lightning.api.evaluation import evaluate
    from cert_lightning.api.verification import verify
    from cert_lightning.certify import noise
    from cert_lightning.core.errors import UsageError
    from cert_lightning.domains.audio import Audio
    from cert_lightning.domains.image import Images
    from cert_lightning.folders.records import read_records
    from cert_lightning.models import Architecture, Enlarged
    from cert_lightning.models.diffusion import DiffusionDenoiser
    from cert_lightning.query.certificate import Certificate
    from cert_lightning.query.record import Record
    from cert_lightning.runs.calibration import calibrate
    from cert_lightning.targets import Verifier, load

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
    "targets",
    "verify",
]

_MODULES = {
    "attacks": "attacks",
    "defenses": "defenses",
    "detectors": "detectors",
    "metrics": "metrics",
    "targets": "targets",
    "noise": "certify.noise",
}
_HOMES = {
    "Architecture": "models",
    "Audio": "domains.audio",
    "Certificate": "query.certificate",
    "DiffusionDenoiser": "models.diffusion",
    "Enlarged": "models",
    "Images": "domains.image",
    "Record": "query.record",
    "UsageError": "core.errors",
    "Verifier": "targets",
    "calibrate": "runs.calibration",
    "evaluate": "api.evaluation",
    "load": "targets",
    "read_records": "folders.records",
    "verify": "api.verification",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{(_MODULES | _HOMES)[name]}")
    return module if name in _MODULES else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
