"""Networks, and loading them from a name, a hub or a file."""

from cert_lightning.models.enlarged import Enlarged
from cert_lightning.models.loading import load
from cert_lightning.models.network import Architecture, Network

__all__ = ["Architecture", "Enlarged", "Network", "load"]
