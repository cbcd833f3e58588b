# Refuse queries that look noisy, or like earlier ones.
model:
  detectors:
    - {class_path: NearestNeighbor, init_args: {reject: true}}
    - {class_path: NoiseDetector, init_args: {reject: true}}
