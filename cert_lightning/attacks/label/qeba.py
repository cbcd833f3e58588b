"""QEBA (Li, Xu, Zhang, Yang and Li, 2020), in its frequency form."""

from dataclasses import dataclass

from torch import Tensor

from cert_lightning.attacks.label.hop_skip_jump import HopSkipJump


@dataclass
class QEBA(HopSkipJump):
    """HopSkipJump with probes of low frequency.

    Args:
        frequencies: Along each side. By default a quarter of the side, and at least 16.
    """

    norms = ("l2",)
    needs_images = True

    frequencies: int | None = None

    def frequencies_for(self, clean: Tensor) -> int:
        return self.frequencies or max(16, max(clean.shape[1:]) // 4)
