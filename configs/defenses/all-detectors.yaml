# All six watch one attack, each at its usual threshold.
model:
  detectors: [Blacklight, PIHA, StatefulDetection, NearestNeighbor, FeatureSqueezing, NoiseDetector]
