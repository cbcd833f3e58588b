# Table 11: a U-Net that was trained at sigma 0.25 in front of the model, against three widths of noise.
base:
  - configs/attack/cifar10.yaml
  - configs/attack/overlays/wide-noise.yaml
  - model.target: runs/cifar10-resnet110/model.safetensors
    model.defenses: [{class_path: Denoised, init_args: {denoiser: runs/cifar10-resnet110-unet/model.safetensors}}]
grid:
  sigma:
    sigma 0.1: {model.attack.noise.sigma: 0.1}
    sigma 0.25: {model.attack.noise.sigma: 0.25}
    sigma 0.5: {model.attack.noise.sigma: 0.5}
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
  runs/cifar10-resnet110-unet/model.safetensors: fit --config configs/fit/cifar10-unet0.25.yaml --model.classifier runs/cifar10-resnet110/model.safetensors --run_dir runs/cifar10-resnet110-unet
