# The shipped ResNet-20 on 1,000 CIFAR-10 test images, from labels alone.
model:
  target: cifar10-resnet20
  attack:
    class_path: Certifiable
    init_args:
      p: 0.1
      alpha: 0.001
  budget: 1000
data:
  class_path: CIFAR10
  init_args: {limit: 1000}
