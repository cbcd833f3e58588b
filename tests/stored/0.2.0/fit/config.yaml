seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: auto
  num_nodes: 1
  fast_dev_run: false
  max_epochs: 1
  max_steps: -1
  overfit_batches: 0.0
  check_val_every_n_epoch: 1
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  class_path: cert_lightning.training.Classifier
  init_args:
    architecture:
      name: resnet8
      classes: 10
      size: 32
      mean:
      - 0.485
      - 0.456
      - 0.406
      std:
      - 0.229
      - 0.224
      - 0.225
      crop: 1.0
      interpolation: bilinear
    optimization:
      method: sgd
      rate: 0.1
      weight_decay: 0.0005
      schedule: one-cycle
      milestones: []
      factor: 0.1
data:
  class_path: cert_lightning.data.CIFAR10
  init_args:
    root: data
    seed: 0
    batch_size: 128
    validation: 0.04
    workers: 0
run_dir: fit
