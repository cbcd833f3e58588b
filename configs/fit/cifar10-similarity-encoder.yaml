model:
  class_path: SimilarityEncoder
  init_args:
    architecture: {name: similarity-encoder}
    classifier_epochs: 2
    optimization: {method: adamw, rate: 1e-3, weight_decay: 0.01}
data:
  class_path: CIFAR10
trainer:
  max_epochs: 6
  precision: bf16-mixed
