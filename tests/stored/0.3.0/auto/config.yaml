seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  logger: false
  fast_dev_run: false
  max_steps: -1
  overfit_batches: 0.0
  check_val_every_n_epoch: 1
  accumulate_grad_batches: 1
  inference_mode: false
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  target: support:brightness_scores
  attack:
    class_path: cert_lightning.attacks.Auto
    init_args:
      norm: linf
      epsilon: 0.1
      labels_only: false
      certify: 0.5
  budget: 300
  goal: untargeted
  referee_samples: 20
  rounded: false
data:
  class_path: cert_lightning.data.ImageFolder
  init_args:
    unlabelled: false
    root: photos
    seed: 0
    batch_size: 128
    validation: 0.04
    workers: 0
run_dir: auto
upload_inputs: false
