# Table 13: models that were trained under noise, for randomized smoothing.
base: [configs/attack/cifar10.yaml, configs/attack/overlays/wide-noise.yaml, {model.target: runs/cifar10-resnet110/model.safetensors}]
grid:
  training:
    no noise: null
    noise 0.12: {model.target: runs/cifar10-resnet110-noise0.12/model.safetensors}
    noise 0.25: {model.target: runs/cifar10-resnet110-noise0.25/model.safetensors}
    noise 0.5: {model.target: runs/cifar10-resnet110-noise0.5/model.safetensors}
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
  runs/cifar10-resnet110-noise0.12/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --model.noise Gaussian --model.noise.sigma 0.12 --run_dir runs/cifar10-resnet110-noise0.12
  runs/cifar10-resnet110-noise0.25/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --model.noise Gaussian --model.noise.sigma 0.25 --run_dir runs/cifar10-resnet110-noise0.25
  runs/cifar10-resnet110-noise0.5/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --model.noise Gaussian --model.noise.sigma 0.5 --run_dir runs/cifar10-resnet110-noise0.5
