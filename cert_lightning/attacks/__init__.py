"""One algorithm a file. An attack is a generator for one input: it yields queries and receives answers."""

from cert_lightning.attacks.certifiable.attack import Certifiable
from cert_lightning.attacks.certifiable.guided import GuidedSearch
from cert_lightning.attacks.certifiable.paper import GeometricShifting, PaperSearch
from cert_lightning.query.attack import Attack, Problem

__all__ = ["Attack", "Certifiable", "GeometricShifting", "GuidedSearch", "PaperSearch", "Problem"]
