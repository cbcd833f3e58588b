# The paper's radius and recipe.
model:
  class_path: Trades
  init_args:
    architecture: {name: resnet110-projection}
    norm: l2
    epsilon: 5
    beta: 5
    steps: 10
    step_size: 1
    optimization: {rate: 0.1, weight_decay: 1e-4, schedule: steps, milestones: [80, 120]}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 160
