# All six detectors at a false-positive rate of 0.1%, in front of the shipped ResNet-20.
model:
  target: cifar10-resnet20
  detectors: [Blacklight, PIHA, StatefulDetection, NearestNeighbor, FeatureSqueezing, NoiseDetector]
data:
  class_path: CIFAR10
  init_args: {limit: 50}
