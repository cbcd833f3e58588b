model:
  class_path: Denoiser
  init_args:
    architecture: {name: unet16}
    classifier: cifar10-resnet20
    noise: {class_path: Gaussian, init_args: {sigma: 0.25}}
    optimization: {method: adamw, rate: 5e-3, weight_decay: 0.01}
data:
  class_path: CIFAR10
  init_args: {batch_size: 64}
trainer:
  max_epochs: 5
  precision: bf16-mixed
