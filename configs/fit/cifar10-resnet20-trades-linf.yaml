# The usual radius. The warm start and the three inner steps (TRADES takes ten) let it train on a CPU.
model:
  class_path: Trades
  init_args:
    weights: cifar10-resnet20
    norm: linf
    epsilon: 8/255
    steps: 3
    step_size: 5/255
    optimization: {rate: 0.05, weight_decay: 2e-4}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 4
  precision: bf16-mixed
