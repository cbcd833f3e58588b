# Tables 7 and 39: the width of the noise.
grid:
  - model: configs/axes/paper-image-models.yaml
    sigma:
      sigma 0.1: {model.attack.noise.sigma: 0.1}
      sigma 0.25: {model.attack.noise.sigma: 0.25}
      sigma 0.5: {model.attack.noise.sigma: 0.5}
  - model: {LibriSpeech: configs/attack/librispeech.yaml}
    sigma:
      sigma 0.05: {model.attack.noise.sigma: 0.05}
      sigma 0.1: {model.attack.noise.sigma: 0.1}
      sigma 0.15: {model.attack.noise.sigma: 0.15}
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
