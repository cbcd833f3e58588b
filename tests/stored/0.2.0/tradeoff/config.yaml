seed_everything: 0
run_dir: tradeoff
model:
  target: support:brightness_scores
  detectors:
  - class_path: cert_lightning.detectors.NearestNeighbor
    init_args:
      reject: false
      capacity: 50000
      prefill: 0
      neighbors: 1
      side: 8
  betas:
  - 0.01
  sigmas:
  - 0.025
  p: 0.1
  budget: 100
  false_positive_rate: 0.3
  benign: 5000
data:
  class_path: cert_lightning.data.ImageFolder
  init_args:
    unlabelled: false
    root: benign
    limit: 2
    seed: 0
    batch_size: 128
    validation: 0.04
    workers: 0
