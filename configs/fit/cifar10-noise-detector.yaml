model:
  class_path: NoiseDetector
  init_args:
    architecture: {name: resnet8, classes: 2}
    optimization: {method: adamw, rate: 5e-3, weight_decay: 0.01}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 5
  precision: bf16-mixed
