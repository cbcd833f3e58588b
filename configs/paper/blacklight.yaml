# Tables 3 and 15 to 22: every attack against Blacklight.
base: [configs/attack/cifar10.yaml, configs/defenses/blacklight.yaml, {model.budget: 10000}]
grid:
  - model: configs/axes/paper-cifar-models.yaml
    attack: configs/axes/paper-attacks-cifar.yaml
  - model: {ImageNet ResNet-18: configs/attack/imagenet.yaml}
    attack: configs/axes/paper-attacks-imagenet.yaml
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
  runs/cifar10-vgg16/model.safetensors: fit --config configs/fit/cifar10-vgg16.yaml --run_dir runs/cifar10-vgg16
  runs/cifar10-resnext29/model.safetensors: fit --config configs/fit/cifar10-resnext29.yaml --run_dir runs/cifar10-resnext29
  runs/cifar10-wrn28/model.safetensors: fit --config configs/fit/cifar10-wrn28.yaml --run_dir runs/cifar10-wrn28
  runs/cifar100-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --config configs/fit/overlays/cifar100.yaml --run_dir runs/cifar100-resnet110
  runs/cifar100-vgg16/model.safetensors: fit --config configs/fit/cifar10-vgg16.yaml --config configs/fit/overlays/cifar100.yaml --run_dir runs/cifar100-vgg16
  runs/cifar100-resnext29/model.safetensors: fit --config configs/fit/cifar10-resnext29.yaml --config configs/fit/overlays/cifar100.yaml --run_dir runs/cifar100-resnext29
  runs/cifar100-wrn28/model.safetensors: fit --config configs/fit/cifar10-wrn28.yaml --config configs/fit/overlays/cifar100.yaml --run_dir runs/cifar100-wrn28
