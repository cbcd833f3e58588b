model:
  class_path: Diffusion
  init_args:
    architecture: {name: ddpm32, size: 32, mean: [0.5], std: [0.5]}
    optimization: {method: adamw, rate: 2e-4, weight_decay: 0, schedule: steps}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 500
  gradient_clip_val: 1.0
  precision: bf16-mixed
