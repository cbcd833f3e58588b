"""What watches the queries."""

from cert_lightning.detectors.blacklight import Blacklight
from cert_lightning.detectors.gwad import GWAD
from cert_lightning.detectors.neighbors import NearestNeighbor, StatefulDetection
from cert_lightning.detectors.noise import NoiseDetector
from cert_lightning.detectors.piha import PIHA
from cert_lightning.detectors.seat import SEAT
from cert_lightning.detectors.squeezing import FeatureSqueezing
from cert_lightning.query.guards import Detector

__all__ = [
    "GWAD",
    "PIHA",
    "SEAT",
    "Blacklight",
    "Detector",
    "FeatureSqueezing",
    "NearestNeighbor",
    "NoiseDetector",
    "StatefulDetection",
]
