"""The parsimonious attack (Moon, An and Song, 2019)."""

import heapq
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from cert_lightning.attacks.score.base import ScoreAttack, margins
from cert_lightning.certify.sampler import chunk_rows
from cert_lightning.query.attack import Problem
from cert_lightning.query.points import Array, Moves, stepwise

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

    @stepwise
    def run(self, problem: Problem) -> Moves[None]:
        generator, (channels, height, width) = problem.stream("attack"), problem.clean.shape
        side = self.block or 2 ** (max(1, min(height, width) // 7).bit_length() - 1)
        offset = np.full_like(problem.clean.numpy(), -self.epsilon)
        best = yield problem.clean.numpy() + offset
        while True:
            corners = list(product(range(channels), range(0, height, side), range(0, width, side)))
            for batch in torch.randperm(len(corners), generator=generator).split(self.batch):
                chosen = (corners[index] for index in batch.tolist())
                blocks = [(plane, slice(top, top + side), slice(left, left + side)) for plane, top, left in chosen]
                for raised in (False, True):  # insert into the set, then delete from it
                    candidates = [block for block in blocks if (offset[block].item(0) > 0) == raised]
                    best = yield from _flip_greedily(problem, offset, candidates, best)
            side = max(1, side // 2)


def _flip_greedily(problem: Problem, offset: Array, blocks: list[Block], best: float) -> Moves[float]:
    """Flip blocks of `offset` in order of gain. A stale gain is taken as a bound, and refreshed when it leads."""
    clean = problem.clean.numpy()

    def flipped(block: Block) -> Array:
        changed = offset.copy()
        changed[block] = -offset[block].item(0)
        return clean + changed

    values: list[float] = []
    rows = min(16, chunk_rows(problem.clean))
    for start in range(0, len(blocks), rows):
        points = np.array([flipped(block) for block in blocks[start : start + rows]])
        values += (yield from margins(problem, torch.from_numpy(points))).tolist()
    losses = sorted((best - value, index) for index, value in enumerate(values))
    fresh = True
    while losses:
        loss, index = heapq.heappop(losses)
        if not fresh:
            loss = best - (yield flipped(blocks[index]))
        if losses and loss > losses[0][0]:
            heapq.heappush(losses, (loss, index))
        elif loss < 0:
            offset[blocks[index]] *= -1
            best, fresh = best - loss, False
        else:
            break
    return best
