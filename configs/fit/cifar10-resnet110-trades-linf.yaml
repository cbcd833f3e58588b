# The paper's radius and recipe. Ten steps of 1/255 reach only about 0.04 of the radius of 0.1.
model:
  class_path: Trades
  init_args:
    architecture: {name: resnet110-projection}
    norm: linf
    epsilon: 0.1
    beta: 5
    steps: 10
    step_size: 1/255
    optimization: {rate: 0.1, weight_decay: 1e-4, schedule: steps, milestones: [80, 120]}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 160
