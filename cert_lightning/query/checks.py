"""First checks of a target. Nothing about it is trusted until they have seen it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.core.errors import IncompleteError, UnfitModelError, UsageError, first_line, require
from cert_lightning.core.streams import numpy_stream, stream
from cert_lightning.domains.base import Domain
from cert_lightning.models.inference import refusing_training_mode
from cert_lightning.query.connection import Connection, Fingerprint
from cert_lightning.query.scheduler import ask
from cert_lightning.targets import Target
from cert_lightning.targets.outputs import SUM_SLACK, kind_of, labels_of, same_outputs

# Differences between scores, as shares of the largest.
ANOTHER_KERNEL = 3e-3  # from a folded copy, or another device
QUANTISATION = 3e-2  # from ranges that are taken over the batch. Beyond this the model is refused.
BISECTIONS, PRECISION = 20, 1 / 500  # for a boundary, as a share of its distance
CLEARANCE = 16  # times that precision, for points that the batch should never move across the boundary
BLOCKS, BLOCK_DRAWS = 10, 3  # of the test for memory
MOST_CHECK_ROWS = 130
MEMORY_LEVEL, PERMUTATIONS = 1e-4, 50_000


@contextmanager
def connected(target: Target, example: Tensor, domain: Domain, batch_size: int | None = None) -> Iterator[Connection]:
    """The target, checked on one input and ready for queries."""
    with target.serving():
        connection = Connection(target, batch_size)
        check(connection, example, domain)
        yield connection


def check(connection: Connection, example: Tensor, domain: Domain, rounded: bool = False) -> None:
    """Refuse a target that cannot be audited, and tell the connection what it is."""
    domain.check(example)
    with refusing_training_mode():
        _Checks(connection, example, domain, rounded).run()


class _Checks:
    def __init__(self, connection: Connection, example: Tensor, domain: Domain, rounded: bool) -> None:
        self.connection, self.target, self.domain = connection, connection.target, domain
        self.admit = domain.quantize if rounded or self.target.rounded else domain.clip
        self.example, self.generator = self.admit(example), stream("first checks")
        mostly_high = (torch.rand(example.shape, generator=self.generator) < 0.9) * (domain.high - domain.low)
        self.faint, self.loud = self.admit(torch.stack([example / 10, domain.low + mostly_high]))
        self.far: Tensor | None = None  # an input with another label
        self.seen: list[Tensor] = []

    def run(self) -> None:
        connection, first = self.connection, self._first_answer()
        answers = self.target.abstains or labels_of(first) != NO_ANSWER
        require(answers, "the model gives NaN or no answer for clean inputs: labels must start at 0")
        self._try_faster_copy(first)
        # Logits show every change. Labels and confident probabilities show one only near a boundary.
        shows_changes = self._looks_like_logits(first)
        near = None if shows_changes else self._cross_boundary(int(labels_of(first)))
        subjects = torch.stack([self.example, self.faint, self.loud]) if near is None else near
        alone, company = self._ask(subjects), self._in_company(subjects)
        self._name_outputs(torch.cat(self.seen))
        has_labels = connection.output == "labels"
        again = [self._ask(subjects[:2]) for _ in range(3 if has_labels else 1)]
        connection.random = not all(connection.same(alone[:2], outputs) for outputs in again)
        straddles = near is not None and len(labels_of(alone[:2]).unique()) == 2
        if connection.random or (near is not None and not straddles):
            self._refuse_memory(subjects[0])
        elif shows_changes or straddles:
            self._judge_company(alone, company, slice(2 if has_labels else 0, None))
            connection.fingerprint = Fingerprint(subjects[:2], alone[:2])

    def _ask(self, inputs: Tensor, alone: bool = True) -> Tensor:
        try:
            self.seen.append(ask(self.connection, inputs, alone))
        except UsageError:
            raise
        except Exception as error:
            shape = (1 if alone else len(inputs), *inputs.shape[1:])
            hint = "" if alone else ". If it takes one row a call, set batch_size to 1"
            raise UsageError(f"the model fails on a batch of shape {shape}: {first_line(error)}{hint}") from error
        return self.seen[-1]

    def _first_answer(self) -> Tensor:
        faults = []
        for _ in self.target.variants():
            try:
                return self._ask(self.example[None])
            except (IncompleteError, UnfitModelError):
                raise
            except UsageError as fault:
                faults.append(fault)
        fails = isinstance(faults[0].__cause__, RuntimeError) and self.domain.advice
        raise UsageError(f"{faults[0]}. {self.domain.advice}") if fails else faults[0]

    def _try_faster_copy(self, expected: Tensor) -> None:
        if self.target.use_faster_copy(True):
            reply = self.connection.submit([self.example[None]]).result()
            self.connection.note(reply, self.example[None], 1)
            if not (isinstance(reply.outputs, Tensor) and same_outputs(expected, reply.outputs, ANOTHER_KERNEL)):
                self.target.use_faster_copy(False)

    def _looks_like_logits(self, outputs: Tensor) -> bool:
        if outputs.ndim == 1 or self.target.output:
            return outputs.ndim == 2 and self.target.output != "probabilities"
        return not (outputs.min() >= 0 and abs(outputs.sum() - 1) < SUM_SLACK)

    def _name_outputs(self, outputs: Tensor) -> None:
        declared = self.target.output
        if outputs.ndim == 1 or declared is None:
            self.connection.output = kind_of(outputs)
        else:
            self.connection.output = "logits" if declared == "top-k" else declared
        if outputs.ndim == 2:
            self.connection.classes = self.connection.classes or outputs.shape[1]

    def _cross_boundary(self, label: int) -> Tensor | None:
        """A pair of points just on either side of a boundary, and then a pair well clear of it."""

        def crosses(point: Tensor) -> bool:
            return int(labels_of(self._ask(point[None]))) != label

        far = self.far = next(filter(crosses, self._unlike_inputs()), None)
        if far is None:
            return None
        inside, outside = 0.0, 1.0
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            inside, outside = (
                (inside, middle) if crosses(self.admit(self.example.lerp(far, middle))) else (middle, outside)
            )
            if outside - inside < PRECISION * outside:
                break
        shares = torch.tensor([-1, 1, -CLEARANCE, CLEARANCE]) * (outside - inside) + (inside + outside) / 2
        return self.admit(torch.stack([self.example.lerp(far, share) for share in shares.clamp(0, 1)]))

    def _unlike_inputs(self) -> Iterator[Tensor]:
        """Patterns of full contrast, each with its negative."""
        yield from (self.faint, self.loud)
        low, high = self.domain.low, self.domain.high
        for cells in 2 * (2, 4, 8, 32, self.example.shape[-1]):
            is_high = self.domain.coarse_noise(self.example, cells, self.generator) > (low + high) / 2
            yield from (self.admit(torch.where(mask, high, low)) for mask in (is_high, ~is_high))

    def _in_company(self, subjects: Tensor) -> list[Tensor]:
        """The subjects' outputs when each shares its batch with a very different row, after it or before it."""
        if self.connection.batch_size.most == 1:
            return []
        companions = [(self.faint, 0), (self.loud, 1), (self.example if self.far is None else self.far, 1)]
        pairs = ([torch.stack([each, other]).roll(place, 0) for each in subjects] for other, place in companions)
        return [
            torch.stack([self._ask(pair, alone=False)[place] for pair in batches])
            for batches, (_, place) in zip(pairs, companions, strict=True)
        ]

    def _judge_company(self, alone: Tensor, company: list[Tensor], clear: slice) -> None:
        require(
            all(self.connection.same(alone[clear], outputs[clear], QUANTISATION) for outputs in company),
            "the model's answer depends on the rest of its batch or on earlier queries, so samples would not be "
            "independent: compute each row by itself, or set batch_size to 1",
            UnfitModelError,
        )
        self.connection.independent_rows = all(self.connection.same(alone, outputs) for outputs in company)

    def _refuse_memory(self, subject: Tensor) -> None:
        """One row a call makes draws independent, unless a call depends on those before it."""
        histories = [self.faint, self.example], [self.loud, self.loud if self.far is None else self.far]
        rows = [row for block in range(BLOCKS) for row in (*histories[block % 2], *[subject] * BLOCK_DRAWS)]
        outputs = torch.cat([self._ask(row[None]) for row in rows]).float().nan_to_num(0, 0, 0)
        draws = outputs.view(BLOCKS, len(rows) // BLOCKS, -1)[:, -BLOCK_DRAWS:].flatten(0, 1)
        values = draws[:, draws.var(0).argmax()].double().numpy()
        shuffled = numpy_stream(self.generator).permuted(np.tile(values, (PERMUTATIONS, 1)), axis=1)
        by_chance = (_clustering(shuffled) >= _clustering(values[None]) * (1 - 1e-9)).mean(0)
        require(
            by_chance.min() > MEMORY_LEVEL,
            "the model's answer depends on earlier queries, so samples would not be independent: "
            "keep no state between calls, and model a stateful defense as a detector",
            UnfitModelError,
        )
        self.connection.random |= bool(values.std()) and self.connection.output == "labels"


def _clustering(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each sequence, how far means differ between blocks and between histories, and how alike neighbours are."""
    centered = (values - values.mean(1, keepdims=True)).reshape(len(values), BLOCKS // 2, 2, BLOCK_DRAWS)
    between = [np.square(centered.sum(axis)).sum((1, 2)) for axis in (3, 1)]
    return np.stack([*between, 1 / (np.abs(np.diff(values)).sum(1) + 1e-12)], 1)
