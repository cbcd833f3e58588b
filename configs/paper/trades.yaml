# Table 6: every attack against adversarial training.
base: [configs/attack/cifar10.yaml, {model.budget: 10000}]
grid:
  model:
    TRADES linf: {model.target: runs/cifar10-resnet110-trades-linf/model.safetensors}
    TRADES l2: {model.target: runs/cifar10-resnet110-trades-l2/model.safetensors}
  attack: configs/axes/paper-attacks-cifar.yaml
needs:
  runs/cifar10-resnet110-trades-linf/model.safetensors: fit --config configs/fit/cifar10-resnet110-trades-linf.yaml --run_dir runs/cifar10-resnet110-trades-linf
  runs/cifar10-resnet110-trades-l2/model.safetensors: fit --config configs/fit/cifar10-resnet110-trades-l2.yaml --run_dir runs/cifar10-resnet110-trades-l2
