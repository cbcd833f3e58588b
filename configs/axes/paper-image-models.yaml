# The models of the paper's ablations, at its p of 0.9 and sigma of 0.25.
CIFAR-10:
  - configs/attack/cifar10.yaml
  - {model.target: runs/cifar10-resnet110/model.safetensors}
  - configs/attack/overlays/wide-noise.yaml
ImageNet:
  - configs/attack/imagenet.yaml
  - {model.target: timm/resnet50.a1_in1k}
  - configs/attack/overlays/wide-noise.yaml
