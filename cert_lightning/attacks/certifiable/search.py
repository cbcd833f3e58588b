"""What a search for a centre is."""

from abc import ABC, abstractmethod
from typing import ClassVar

from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.surrogate import Surrogate
from cert_lightning.core.configured import Configured
from cert_lightning.query.attack import Steps
from cert_lightning.query.certificate import Certificate


class Search(Configured, ABC):
    """It may use its answers in any way: the guarantee rests on the certifier alone."""

    takes_scores: ClassVar[bool] = False

    @abstractmethod
    def run(self, certifier: Certifier, surrogate: Surrogate | None) -> Steps[Certificate | None]: ...

    def choose_surrogate(self, given: Surrogate | None) -> Surrogate | None:
        return given

    def fewest_queries(self, p: float, alpha: float) -> int:
        """What the search needs before the certifier starts."""
        return 0
