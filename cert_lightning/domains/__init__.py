"""Input spaces: their range, their grid, and their files."""

from torch import Tensor

from cert_lightning.domains.audio import Audio
from cert_lightning.domains.base import Domain
from cert_lightning.domains.image import Images

__all__ = ["DOMAINS", "Audio", "Domain", "Images", "domain_of"]

DOMAINS: dict[str, type[Domain]] = {kind.name: kind for kind in (Images, Audio)}


def domain_of(example: Tensor) -> Domain:
    """A one-dimensional input is a signal, and anything else is checked as an image."""
    return Audio() if example.ndim == 1 else Images()
