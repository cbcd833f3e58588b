model:
  class_path: Classifier
  init_args:
    weights: cifar10-resnet20
    noise: {class_path: Gaussian, init_args: {sigma: 0.12}}
    optimization: {rate: 0.05}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 5
  precision: bf16-mixed
