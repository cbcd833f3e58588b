# The paper's Figure 8: Feature Squeezing against wide noise, and against Carlini and Wagner's attack.
model:
  target: cifar10-resnet20
  detectors: [FeatureSqueezing]
  false_positive_rate: 0.05
  benign: 2000
  sigmas: [0.25]
  p: 0.9
  budget: 1000
data:
  class_path: CIFAR10
  init_args: {limit: 50}
