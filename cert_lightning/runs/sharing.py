"""Several processes on each device, so that many cores make its queries, and how processes part."""

import torch
from pytorch_lightning.strategies import DDPStrategy

from cert_lightning.core.errors import require


class SharedDevices(DDPStrategy):
    """They talk through gloo, since NCCL refuses two processes on one GPU."""

    def __init__(self, processes_per_device: int) -> None:
        require(processes_per_device > 0, f"processes_per_device must be at least 1, not {processes_per_device}")
        self.processes_per_device = processes_per_device
        super().__init__(process_group_backend="gloo")

    @property
    def parallel_devices(self) -> list[torch.device] | None:
        """The device of each of a node's processes."""
        return self._parallel_devices

    @parallel_devices.setter
    def parallel_devices(self, devices: list[torch.device] | None) -> None:
        self._parallel_devices = devices and devices * self.processes_per_device


def leave_process_groups() -> None:
    """Gloo's threads must end before the interpreter does: one that still holds a tensor then aborts the process."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
