"""The parsimonious attack (Moon, An and Song, 2019)."""

import heapq
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from cert_lightning.attacks.score.base import ScoreAttack, margin, margins
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.query.attack import Problem, Steps

Block = tuple[int, slice, slice]


@dataclass
class Parsimonious(ScoreAttack):
    """Local search, by lazy greedy steps, for the set of blocks to raise. The blocks halve after each pass.

    Args:
        block: The first blocks' side. By default the power of 2 nearest below a seventh of the image's.
        batch: Blocks that are searched together.
    """

    norms = ("linf",)
    needs_images = True

    block: int | None = None
    batch: int = 64

    def run(self, problem: Problem) -> Steps[None]:
        generator, (channels, height, width) = problem.stream("attack"), problem.clean.shape
        side = self.block or 2 ** (max(1, min(height, width) // 7).bit_length() - 1)
        offset = torch.full_like(problem.clean, -self.epsilon)
        best = yield from margin(problem, problem.clean + offset)
        while True:
            corners = list(product(range(channels), range(0, height, side), range(0, width, side)))
            for batch in torch.randperm(len(corners), generator=generator).split(self.batch):
                chosen = (corners[index] for index in batch.tolist())
                blocks = [(plane, slice(top, top + side), slice(left, left + side)) for plane, top, left in chosen]
                for raised in (False, True):  # insert into the set, then delete from it
                    candidates = [block for block in blocks if (offset.numpy()[block].flat[0] > 0) == raised]
                    best = yield from _flip_greedily(problem, offset, candidates, best)
            side = max(1, side // 2)


def _flip_greedily(problem: Problem, offset: Tensor, blocks: list[Block], best: float) -> Steps[float]:
    """Flip blocks of `offset` in order of gain. A stale gain is taken as a bound, and refreshed when it leads."""

    def flipped(block: Block) -> Tensor:
        point = problem.clean + offset
        point.numpy()[block] -= 2 * offset.numpy()[block]
        return point

    values: list[float] = []
    rows = min(16, chunk_rows(offset))
    for start in range(0, len(blocks), rows):
        values += (
            yield from margins(problem, torch.stack([flipped(b) for b in blocks[start : start + rows]]))
        ).tolist()
    losses = sorted((best - value, index) for index, value in enumerate(values))
    fresh = True
    while losses:
        loss, index = heapq.heappop(losses)
        if not fresh:
            loss = best - (yield from margin(problem, flipped(blocks[index])))
        if losses and loss > losses[0][0]:
            heapq.heappush(losses, (loss, index))
        elif loss < 0:
            offset.numpy()[blocks[index]] *= -1
            best, fresh = best - loss, False
        else:
            break
    return best
