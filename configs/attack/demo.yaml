# Four photos that come with scikit-image. A ResNet-34 stands in for a model of the attacker's own.
model:
  target: timm/resnet18.a1_in1k
  attack:
    class_path: Certifiable
    init_args:
      p: 0.1
      alpha: 0.001
      surrogate: timm/resnet34.tv_in1k
  budget: 150
data:
  class_path: SamplePhotos
