# An audit at the usual radius, by default of the shipped ResNet-20 on 200 CIFAR-10 test images.
model:
  target: cifar10-resnet20
  attack:
    class_path: Auto
    init_args: {norm: linf, epsilon: 8/255}
  budget: 1000
data:
  class_path: CIFAR10
  init_args: {limit: 200}
