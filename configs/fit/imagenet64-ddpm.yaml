model:
  class_path: Diffusion
  init_args:
    architecture: {name: ddpm64, size: 64, mean: [0.5], std: [0.5]}
    optimization: {method: adamw, rate: 8e-5, weight_decay: 0, schedule: steps}
data:
  class_path: ImageNet
  init_args: {batch_size: 64, validation: 0.002, workers: 8}
trainer:
  max_epochs: 70
  accumulate_grad_batches: 2
  gradient_clip_val: 1.0
  precision: bf16-mixed
