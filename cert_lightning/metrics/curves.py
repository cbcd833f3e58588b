"""Accuracy against queries and against radius, as steps that start at the clean accuracy."""

from collections.abc import Callable, Iterable, Sequence

from cert_lightning.certify.bound import Bound
from cert_lightning.query.record import Record

Curve = list[tuple[float, float]]
Drop = tuple[float, float]  # where an input's accuracy falls, and by how much


def accuracy_by_queries(records: Sequence[Record]) -> Curve:
    """Within the bound. It ends at the accuracy under attack."""

    def drops(record: Record, lost: float) -> Iterable[Drop]:
        limit = Bound(record.norm, record.epsilon).limit
        first = next((count for count, distance in record.trace if distance <= limit), record.queries)
        yield record.queries_to_fool or first, lost

    return _steps(records, drops)


def accuracy_by_radius(records: Sequence[Record]) -> Curve:
    """By the nearest query that fooled the model, also beyond the bound. A harder attack may find nearer ones."""

    def drops(record: Record, lost: float) -> Iterable[Drop]:
        nearest = record.trace[-1][1] if record.trace else None
        if lost:
            yield record.distance or nearest or record.epsilon or 0, lost
        elif nearest and nearest > Bound(record.norm, record.epsilon).limit:
            yield nearest, 1

    return _steps(records, drops)


def _steps(records: Sequence[Record], drops: Callable[[Record, float], Iterable[Drop]]) -> Curve:
    decided = [record for record in records if record.accuracy is not None]
    right = [record for record in decided if record.status != "already_wrong"]
    points, standing = {0.0: float(len(right))}, float(len(right))
    for place, lost in sorted(drop for record in right for drop in drops(record, 1 - (record.accuracy or 0))):
        if lost:
            points[place] = standing = standing - lost
    return [(place, max(0, count) / len(decided)) for place, count in points.items()] if decided else []


CURVES = {"queries": accuracy_by_queries, "radius": accuracy_by_radius}
