"""Random streams and content hashes. Nothing in an attack draws from the global generator."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cert_lightning.core.devices import CPU, LARGE

RUNS, RUN = 2**12, 32  # in the table of rough noise, and the values in each


def stream(*key: int | str) -> torch.Generator:
    """The generator that belongs to a key such as (seed, input id, purpose)."""
    seed = hashlib.sha256(repr(key).encode()).digest()[:8]
    return torch.Generator().manual_seed(int.from_bytes(seed))


def numpy_stream(generator: torch.Generator | None) -> np.random.Generator:
    """A NumPy generator seeded by the next draw."""
    return np.random.default_rng(_next_seed(generator))


def stream_on(device: torch.device, generator: torch.Generator) -> torch.Generator:
    """The generator itself if it draws on that device, and else one there that its next draw seeds."""
    return generator if generator.device == device else torch.Generator(device).manual_seed(_next_seed(generator))


def rough_normal(shape: Sequence[int], sigma: float, generator: torch.Generator) -> Tensor:
    """Normal noise for a search. For a large input on the CPU it is pieced together from runs in a table."""
    if generator.device != CPU or math.prod(shape[1:]) < LARGE:
        return torch.empty(shape, device=generator.device).normal_(0, sigma, generator=generator)
    count = math.prod(shape)
    chosen = torch.randint(RUNS, (math.ceil(count / RUN),), generator=generator)
    return _runs(sigma).index_select(0, chosen).view(-1)[:count].view(*shape)


def digest(*tensors: Tensor) -> str:
    """SHA-256 of the tensors' shapes, types and values, whatever their device or memory layout."""
    state = hashlib.sha256()
    for tensor in tensors:
        state.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
        state.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return state.hexdigest()


@lru_cache(4)
def _runs(sigma: float) -> Tensor:
    """At each place in a run, the normal law's quantiles in a random order."""
    quantiles = sigma * torch.special.ndtri((torch.arange(RUNS) + 0.5) / RUNS)
    runs: Tensor = quantiles[torch.rand(RUNS, RUN, generator=stream("runs")).argsort(0)]
    return runs


def _next_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device if generator else None))
