# No CIFAR-100 model is shipped. This attacks the one that you get from:
#   python -m cert_lightning fit --config configs/fit/cifar100-resnet20.yaml --run_dir runs/cifar100-resnet20
model:
  target: runs/cifar100-resnet20/model.safetensors
  attack:
    class_path: Certifiable
    init_args:
      p: 0.1
      alpha: 0.001
  budget: 1000
data:
  class_path: CIFAR100
  init_args: {limit: 1000}
