# The paper's recipe. For CIFAR-100, add --config configs/fit/overlays/cifar100.yaml.
model:
  class_path: Classifier
  init_args:
    architecture: {name: resnet110-projection}
    optimization: {rate: 0.1, weight_decay: 1e-4, schedule: steps, milestones: [80, 120], factor: 0.1}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 160
