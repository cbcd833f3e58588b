model:
  defenses: [{class_path: Denoised, init_args: {denoiser: cifar10-unet0.25}}]
