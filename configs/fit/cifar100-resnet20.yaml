model:
  class_path: Classifier
  init_args:
    architecture: {name: resnet20, classes: 100}
    optimization: {rate: 0.2, weight_decay: 5e-4}
data:
  class_path: CIFAR100
trainer:
  max_epochs: 26
  precision: bf16-mixed
