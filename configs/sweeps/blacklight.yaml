# Both certifiable searches and the paper's standard attacks, watched by Blacklight.
base: [configs/attack/cifar10.yaml, configs/defenses/blacklight.yaml, {model.budget: 2000, data.limit: 20}]
grid:
  attack: configs/axes/attacks.yaml
