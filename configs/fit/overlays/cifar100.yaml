# Turns a CIFAR-10 config that trains from scratch into one for CIFAR-100.
model:
  init_args:
    architecture: {classes: 100}
data:
  class_path: CIFAR100
