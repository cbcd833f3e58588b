"""The thing under audit, behind one interface."""

from cert_lightning.targets.base import DeadTargetError, Fault, Target
from cert_lightning.targets.exported import ONNX, Exported
from cert_lightning.targets.http import HTTP
from cert_lightning.targets.loading import Checkpoint, load, named_target
from cert_lightning.targets.local import Function, Module, as_target
from cert_lightning.targets.tensor_format import TensorFormat
from cert_lightning.targets.verifier import Verifier
from cert_lightning.targets.wrapping import Tag

__all__ = [
    "HTTP",
    "ONNX",
    "Checkpoint",
    "DeadTargetError",
    "Exported",
    "Fault",
    "Function",
    "Module",
    "Tag",
    "Target",
    "TensorFormat",
    "Verifier",
    "as_target",
    "load",
    "named_target",
]
