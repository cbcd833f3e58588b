model:
  class_path: GWAD
  init_args:
    architecture: {name: gwad256, classes: 7, mean: [0], std: [1]}
    target: cifar10-resnet20
    attacks:  # the score attacks' radii are small, so that they last
      - HopSkipJump
      - SignOpt
      - SignFlip
      - Boundary
      - {class_path: NES, init_args: {epsilon: 0.004}}
      - {class_path: SimBA, init_args: {epsilon: 0.5, norm: l2}}
    inputs: 20
    budget: 600
    steps: 200
    optimization: {method: adamw, rate: 2e-3, weight_decay: 0.01}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 5
