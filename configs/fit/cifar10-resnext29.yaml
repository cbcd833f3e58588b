# The paper's recipe. For CIFAR-100, add --config configs/fit/overlays/cifar100.yaml.
model:
  class_path: Classifier
  init_args:
    architecture: {name: resnext29-8x64}
    optimization: {rate: 0.1, weight_decay: 5e-4, schedule: steps, milestones: [150, 225], factor: 0.1}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 300
