"""The paper's search."""

from cert_lightning.attacks.certifiable.paper.search import PaperSearch
from cert_lightning.attacks.certifiable.paper.shifting import GeometricShifting

__all__ = ["GeometricShifting", "PaperSearch"]
