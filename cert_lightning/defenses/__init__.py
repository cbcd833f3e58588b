"""What changes the model's answers."""

from cert_lightning.defenses.aaa import AAA
from cert_lightning.defenses.compression import JPEG
from cert_lightning.defenses.denoised import Denoised
from cert_lightning.defenses.randomized import RandPost, RandPre
from cert_lightning.defenses.smoothed import Smoothed
from cert_lightning.query.guards import Defense

__all__ = ["AAA", "JPEG", "Defense", "Denoised", "RandPost", "RandPre", "Smoothed"]
