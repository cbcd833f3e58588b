# Table 14: diffusion denoising of the samples. ImageNet is attacked at 64 x 64.
base: [configs/attack/cifar10.yaml, configs/attack/overlays/wide-noise.yaml]
grid:
  - model: {CIFAR-10: {model.target: runs/cifar10-resnet110/model.safetensors}}
    samples:
      noisy: null
      denoised: {model.attack.denoiser: {class_path: DiffusionDenoiser, init_args: {steps: all}}}
  - model: {ImageNet: {model.target: timm/resnet50.a1_in1k, model.enlarge_from: 64, data: {class_path: ImageNet}}}
    samples:
      noisy: null
      denoised:
        model.attack.denoiser:
          class_path: DiffusionDenoiser
          init_args: {source: runs/imagenet64-ddpm/model.safetensors, steps: all}
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
  runs/imagenet64-ddpm/model.safetensors: fit --config configs/fit/imagenet64-ddpm.yaml --run_dir runs/imagenet64-ddpm
