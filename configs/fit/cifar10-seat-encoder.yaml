model:
  class_path: SEATEncoder
  init_args:
    weights: cifar10-resnet20
    optimization: {method: adamw, rate: 1e-3, weight_decay: 0.01}
data:
  class_path: CIFAR10
  init_args: {batch_size: 32, limit: 30000, validation: 0.01}
trainer:
  max_epochs: 1
