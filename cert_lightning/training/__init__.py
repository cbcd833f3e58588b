"""One LightningModule for each thing that is trained."""

from cert_lightning.training.base import Learner
from cert_lightning.training.classifier import Classifier
from cert_lightning.training.denoiser import Denoiser
from cert_lightning.training.diffusion import Diffusion
from cert_lightning.training.extraction import Extraction
from cert_lightning.training.gwad import GWAD
from cert_lightning.training.noise_detector import NoiseDetector
from cert_lightning.training.seat import SEATEncoder
from cert_lightning.training.similarity import SimilarityEncoder
from cert_lightning.training.speaker import SpeakerEmbedder
from cert_lightning.training.trades import Trades

__all__ = [
    "GWAD",
    "Classifier",
    "Denoiser",
    "Diffusion",
    "Extraction",
    "Learner",
    "NoiseDetector",
    "SEATEncoder",
    "SimilarityEncoder",
    "SpeakerEmbedder",
    "Trades",
]
