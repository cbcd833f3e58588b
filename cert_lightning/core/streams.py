"""Random streams and content hashes. Nothing in an attack draws from the global generator."""

import hashlib

import numpy as np
import torch
from torch import Tensor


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


def digest(*tensors: Tensor) -> str:
    """SHA-256 of the tensors' shapes, types and values, whatever their device or memory layout."""
    state = hashlib.sha256()
    for tensor in tensors:
        state.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
        state.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return state.hexdigest()


def _next_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device if generator else None))
