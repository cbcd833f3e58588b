"""First checks of a target. Nothing about it is trusted until they have seen it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cert_lightning.certify.goal import NO_ANSWER
from cert_lightning.core.errors import UsageError, first_line, require
from cert_lightning.core.streams import numpy_stream, stream
from cert_lightning.domains.base import Domain
from cert_lightning.models.inference import TrainingModeError, refusing_training_mode
from cert_lightning.query.connection import Connection, Fingerprint
from cert_lightning.query.scheduler import ask
from cert_lightning.targets import DeadTargetError, Target
from cert_lightning.targets.outputs import kind_of, labels_of, same_outputs

# Differences between scores, as shares of the largest.
ANOTHER_KERNEL = 3e-3  # from a folded copy, or another device
QUANTISATION = 3e-2  # from ranges that are taken over the batch. Beyond this the model is refused.
BISECTIONS, PRECISION = 20, 1 / 500  # for a boundary, as a share of its distance
CLEARANCE = 16  # times that precision, for points that the batch should never move across the boundary
BLOCKS, BLOCK_DRAWS = 10, 3  # of the test for memory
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
        self.admit = domain.quantize if rounded else domain.clip
        self.example, self.generator = self.admit(example), stream("first checks")
        mostly_high = (torch.rand(example.shape, generator=self.generator) < 0.9) * (domain.high - domain.low)
        self.extremes = self.admit(torch.stack([example / 10, domain.low + mostly_high]))

    def run(self) -> None:
        connection, first = self.connection, self._first_answer()
        answers = self.target.abstains or labels_of(first) != NO_ANSWER
        require(answers, "the model gives NaN or no answer for clean inputs: labels must start at 0")
        self._try_faster_copy(first)
        subjects = torch.stack([self.example, self.admit(self.example / 2)])
        seen, near = [first], None
        if not self._looks_like_logits(first) and (crossing := self._cross_boundary(int(labels_of(first)), seen)):
            near, clear = crossing
            subjects = torch.cat([near, clear])
        alone = self._ask(subjects)
        company = self._in_company(subjects)
        self._name_outputs(torch.cat([*seen, alone, *company]))
        again = [self._ask(subjects[:2]) for _ in range(3 if connection.output == "labels" else 1)]
        connection.random = not all(self.connection.same(alone[:2], outputs) for outputs in again)
        if connection.random:
            self._refuse_memory(subjects[0])
        elif connection.output != "labels":
            self._judge_company(alone, company, slice(None), QUANTISATION)
            connection.fingerprint = Fingerprint(subjects[:2], alone[:2])
        elif near is not None and labels_of(alone)[0] != labels_of(alone)[1]:
            self._judge_company(alone, company, slice(2, None), 0)
            connection.fingerprint = Fingerprint(near, alone[:2])

    def _ask(self, inputs: Tensor, alone: bool = True) -> Tensor:
        try:
            return ask(self.connection, inputs, alone)
        except UsageError:
            raise
        except Exception as error:
            shape = (1 if alone else len(inputs), *inputs.shape[1:])
            hint = "" if alone else ". If it takes one row a call, set batch_size to 1"
            raise UsageError(f"the model fails on a batch of shape {shape}: {first_line(error)}{hint}") from error

    def _name_outputs(self, outputs: Tensor) -> None:
        declared = self.target.output
        if outputs.ndim == 1 or declared is None:
            self.connection.output = kind_of(outputs)
        else:
            self.connection.output = "logits" if declared == "top-k" else declared
        if outputs.ndim == 2:
            self.connection.classes = self.connection.classes or outputs.shape[1]

    def _first_answer(self) -> Tensor:
        faults = []
        for _ in self.target.variants():
            try:
                return self._ask(self.example[None])
            except (DeadTargetError, TrainingModeError):
                raise
            except UsageError as fault:
                faults.append(fault)
        raise faults[0]

    def _try_faster_copy(self, expected: Tensor) -> None:
        if self.target.use_faster_copy(True):
            reply = self.target.submit(self.example[None]).result()
            self.connection.rows += reply.calls
            if not (isinstance(reply.outputs, Tensor) and same_outputs(expected, reply.outputs, ANOTHER_KERNEL)):
                self.target.use_faster_copy(False)

    def _looks_like_logits(self, outputs: Tensor) -> bool:
        """Logits show every change. Labels and confident probabilities show one only near a boundary."""
        if outputs.ndim == 1 or self.target.output:
            return outputs.ndim == 2 and self.target.output != "probabilities"
        return not (outputs.min() >= 0 and abs(outputs.sum() - 1) < 0.01)

    def _cross_boundary(self, label: int, seen: list[Tensor]) -> tuple[Tensor, Tensor] | None:
        """A pair of points just on either side of a boundary, and a pair well clear of it."""

        def differs(point: Tensor) -> bool:
            seen.append(self._ask(point[None]))
            return int(labels_of(seen[-1])) != label

        cells = [self.domain.coarse_noise(self.example, count, self.generator) for count in (2, 4, 8, 16, 64, 256)]
        with _if_the_model_allows():
            if (far := next(filter(differs, [*self.extremes, *map(self.admit, cells)]), None)) is not None:
                inside, outside = 0.0, 1.0
                for _ in range(BISECTIONS):
                    middle = (inside + outside) / 2
                    crosses = differs(self.admit(self.example.lerp(far, middle)))
                    inside, outside = (inside, middle) if crosses else (middle, outside)
                    if outside - inside < PRECISION * outside:
                        break
                middle, gap = (inside + outside) / 2, outside - inside
                shares = torch.tensor([-1, 1, -CLEARANCE, CLEARANCE]) * gap + middle
                points = self.admit(torch.stack([self.example.lerp(far, share) for share in shares.clamp(0, 1)]))
                return points[:2], points[2:]
        return None

    def _in_company(self, subjects: Tensor) -> list[Tensor]:
        """The subjects' outputs when each shares its batch with a faint input after it, and a loud one before it."""
        if self.connection.batch_size.most == 1:
            return []
        faint, loud = self.extremes
        before = torch.stack([self._ask(torch.stack([subject, faint]), alone=False) for subject in subjects])
        after = torch.stack([self._ask(torch.stack([loud, subject]), alone=False) for subject in subjects])
        return [before[:, 0], after[:, 1], before[:, 1], after[:, 0]]  # the last two are the companions'

    def _judge_company(self, alone: Tensor, company: list[Tensor], clear: slice, tolerance: float) -> None:
        require(
            all(self.connection.same(alone[clear], outputs[clear], tolerance) for outputs in company[:2]),
            "the model's answer depends on the rest of its batch, so samples would not be independent: "
            "compute each row by itself, or set batch_size to 1",
        )
        self.connection.independent_rows = all(self.connection.same(alone, outputs) for outputs in company[:2])

    def _refuse_memory(self, subject: Tensor) -> None:
        """One row a call makes draws independent, unless a call depends on those before it."""
        rows = [row for block in range(BLOCKS) for row in (self.extremes[block % 2], *[subject] * BLOCK_DRAWS)]
        outputs = torch.cat([self._ask(row[None]) for row in rows]).float().nan_to_num(0, 0, 0)
        draws = outputs.view(BLOCKS, 1 + BLOCK_DRAWS, -1)[:, 1:].flatten(0, 1)
        values = draws[:, draws.var(0).argmax()].double().numpy()
        shuffled = numpy_stream(self.generator).permuted(np.tile(values, (PERMUTATIONS, 1)), axis=1)
        by_chance = (_clustering(shuffled) >= _clustering(values[None]) * (1 - 1e-9)).mean(0)
        require(
            by_chance.min() > MEMORY_LEVEL,
            "the model's answer depends on earlier queries, so samples would not be independent: "
            "keep no state between calls, and model a stateful defense as a detector",
        )


def _clustering(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each sequence, how far the means differ between blocks, and between kinds of history."""
    centered = (values - values.mean(1, keepdims=True)).reshape(len(values), BLOCKS // 2, 2, BLOCK_DRAWS)
    return np.stack([np.square(centered.sum(axis)).sum((1, 2)) for axis in (3, 1)], 1)


@contextmanager
def _if_the_model_allows() -> Iterator[None]:
    """A model may fail on the odd inputs that a check makes up. The check then establishes nothing."""
    try:
        yield
    except (DeadTargetError, TrainingModeError):
        raise
    except UsageError:
        pass
