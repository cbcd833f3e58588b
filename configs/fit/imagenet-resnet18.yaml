# The paper's recipe. Any other timm network takes only another name.
model:
  class_path: Classifier
  init_args:
    architecture: {name: timm/resnet18, classes: 1000, size: 224, crop: 0.875}
    optimization: {rate: 0.1, weight_decay: 1e-4, schedule: steps, milestones: [30, 60]}
data:
  class_path: ImageNet
  init_args: {batch_size: 256, validation: 0.01, workers: 8}
trainer:
  max_epochs: 90
  precision: bf16-mixed
