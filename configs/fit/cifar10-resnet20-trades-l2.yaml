# The usual radius. The warm start and the two inner steps (TRADES takes ten) let it train on a CPU.
model:
  class_path: Trades
  init_args:
    weights: cifar10-resnet20
    norm: l2
    epsilon: 0.5
    steps: 2
    optimization: {rate: 0.03, weight_decay: 2e-4}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 4
  check_val_every_n_epoch: 2
  precision: bf16-mixed
