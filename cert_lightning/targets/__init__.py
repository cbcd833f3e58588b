"""The thing under audit, behind one interface."""

from cert_lightning.targets.base import DeadTargetError, Fault, Target
from cert_lightning.targets.local import Function, Module, as_target, named_target
from cert_lightning.targets.verifier import Verifier

__all__ = ["DeadTargetError", "Fault", "Function", "Module", "Target", "Verifier", "as_target", "named_target"]
