# An audit of a pretrained ResNet-18 at the usual radius, on four photos that come with scikit-image.
model:
  target: timm/resnet18.a1_in1k
  attack:
    class_path: Auto
    init_args: {norm: linf, epsilon: 8/255}
  budget: 400
  referee_samples: 30
data:
  class_path: SamplePhotos
