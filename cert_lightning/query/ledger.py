"""The count of one input's queries."""

from dataclasses import dataclass


@dataclass
class Ledger:
    """Every row that the model sees is in exactly one of `queries` and `overhead`."""

    budget: int
    queries: int = 0
    overhead: int = 0
    retries: int = 0  # requests that a service turned away or lost
    unanswered: int = 0  # of the queries, for whatever reason
    silent_rows: int = 0  # that the model itself left unanswered, counted only behind a defense that may abstain

    def remaining(self) -> int:
        return self.budget - self.queries

    def bill(self, queries: int, seen: int) -> None:
        """Rows start as overhead. A defense's further copies, and rows sent again after a failed batch, stay so."""
        self.queries += queries
        self.overhead -= min(queries, seen)
