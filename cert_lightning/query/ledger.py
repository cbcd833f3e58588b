"""The count of one input's queries."""

from dataclasses import dataclass


@dataclass
class Ledger:
    """Every row that the model sees is in exactly one of `queries` and `overhead`."""

    budget: int
    queries: int = 0
    overhead: int = 0

    def remaining(self) -> int:
        return self.budget - self.queries

    def charge(self, seen: int, billable: int) -> None:
        """Rows that are not the attack's, or that were sent again after a failed batch, are overhead."""
        billed = min(seen, billable)
        self.queries += billed
        self.overhead += seen - billed
