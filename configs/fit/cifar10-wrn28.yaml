# The paper's recipe. For CIFAR-100, add --config configs/fit/overlays/cifar100.yaml.
model:
  class_path: Classifier
  init_args:
    architecture: {name: wrn28-10}
    optimization: {rate: 0.1, weight_decay: 5e-4, schedule: steps, milestones: [60, 120, 160], factor: 0.2}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 200
