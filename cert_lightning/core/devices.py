"""Working with a device that runs behind the host, without waiting for it."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")
QUEUEING = {"cuda"}  # kinds of device that take work into a queue, and do it in order
LARGE = 2**15  # values in an input, from which drawing and copying cost more than Python does


def queues(device: torch.device) -> bool:
    return device.type in QUEUEING


def name_of(device: torch.device) -> str:
    """Two models of GPU draw other numbers from one seed."""
    return torch.cuda.get_device_name(device) if queues(device) else device.type


def sent(values: Tensor, device: torch.device) -> Tensor:
    """The values on that device. A copy from pinned memory joins the queue, where any other may wait for it."""
    if values.is_cpu and queues(device):
        return values.pin_memory().to(device, non_blocking=True)
    return values if values.device == device else values.to(device)


def gathered(parts: Sequence[Tensor], device: torch.device) -> Tensor:
    """A new batch on that device. Parts that are all on the host make one copy."""
    if not queues(device):
        return sent(torch.cat(list(parts)), device)
    if all(part.is_cpu for part in parts):
        shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
        return sent(torch.cat(list(parts), out=torch.empty(shape, dtype=parts[0].dtype, pin_memory=True)), device)
    return torch.cat([sent(part, device) for part in parts])


def fetched(values: Tensor) -> Tensor:
    """A copy on the host. It holds the values only once work that was queued after it has been waited for."""
    return values.to(CPU, non_blocking=True)


class Stopwatch:
    """Times the work that a device is given between its making and `stop`."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.current_stream(device) if queues(device) else None
        self.start = self.end = self._now()

    def stop(self) -> None:
        self.end = self._now()

    def wait(self) -> float:
        """The seconds that the work took, once it is done."""
        if self.stream is None:
            return float(self.end - self.start)
        self.end.synchronize()
        return float(self.start.elapsed_time(self.end)) / 1000

    def _now(self) -> Any:
        if self.stream is None:
            return time.perf_counter()
        return self.stream.record_event(torch.cuda.Event(enable_timing=True, blocking=True))
