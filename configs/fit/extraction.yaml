model:
  class_path: Extraction
  init_args:
    architecture: {name: resnet8}
    target: cifar10-resnet20
    method: natural
    seeds: 1000
    budget: 16000  # reached in the fifth round
    steps: 900
    detectors: [SEAT]
    optimization: {rate: 0.1, weight_decay: 5e-4}
data:
  class_path: CIFAR10
  init_args: {batch_size: 64}
trainer:
  max_epochs: 6
  devices: 1
