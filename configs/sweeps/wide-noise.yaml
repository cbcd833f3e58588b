# Small versions of the paper's Tables 11, 13 and 14, and a smoothed classifier, with the shipped checkpoints.
base: [configs/attack/cifar10.yaml, configs/attack/overlays/wide-noise.yaml, {data.limit: 10}]
grid:
  - setting:
      no defense: null
      U-Net at sigma 0.1: [configs/defenses/denoised.yaml, {model.attack.noise.sigma: 0.1}]
      U-Net at sigma 0.25: configs/defenses/denoised.yaml
      U-Net at sigma 0.5: [configs/defenses/denoised.yaml, {model.attack.noise.sigma: 0.5}]
      trained at 0.12: {model.target: cifar10-resnet20-noise0.12}
      trained at 0.25: {model.target: cifar10-resnet20-noise0.25}
      trained at 0.5: {model.target: cifar10-resnet20-noise0.5}
    search:
      default: {model.attack.search: guided, model.budget: 3000}
      paper: {model.attack.search: {class_path: PaperSearch, init_args: {samples: 200}}, model.budget: 6000}
  - setting:
      noisy samples: null
      denoised samples: {model.attack.denoiser: google/ddpm-cifar10-32}
      smoothed:
        model.target: cifar10-resnet20-noise0.25
        model.defenses: [{class_path: Smoothed, init_args: {sigma: 0.25, votes: 50}}]
    search:
      default: {model.attack.search: guided, model.budget: 600, model.referee_samples: 30, data.limit: 4}
