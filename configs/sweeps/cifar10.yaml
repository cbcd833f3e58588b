# Every attack against the shipped ResNet-20 and its usual defenses. It takes about an hour on one CPU thread.
base: [configs/attack/cifar10.yaml, {model.budget: 2000, data.limit: 64}]
grid:
  defense:
    none: null
    Blacklight: configs/defenses/blacklight.yaml
    TRADES linf: {model.target: cifar10-resnet20-trades-linf}
    TRADES l2: {model.target: cifar10-resnet20-trades-l2}
  attack: configs/axes/attacks.yaml
