# Each query costs 100 calls of the model.
model:
  target: cifar10-resnet20-noise0.25
  defenses: [{class_path: Smoothed, init_args: {sigma: 0.25, votes: 100}}]
