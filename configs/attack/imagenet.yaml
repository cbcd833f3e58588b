# A pretrained ResNet-18 on 1,000 ImageNet validation images, from labels alone.
model:
  target: timm/resnet18.a1_in1k
  attack:
    class_path: Certifiable
    init_args:
      p: 0.1
      alpha: 0.001
  budget: 1000
data:
  class_path: ImageNet
  init_args: {limit: 1000}
