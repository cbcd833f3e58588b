# Fine-tunes a pretrained classifier on a folder of your own images. Name yours with --model.weights and --data.root.
model:
  class_path: Classifier
  init_args:
    weights: timm/resnet18.a1_in1k
    optimization: {method: adamw, rate: 1e-3, weight_decay: 0.01}
data:
  class_path: ImageFolder
  init_args: {batch_size: 32, validation: 0.1, workers: 2}
trainer:
  max_epochs: 10
