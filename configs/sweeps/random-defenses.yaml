# Both certifiable searches and all standard attacks against the two random defenses.
base: [configs/attack/cifar10.yaml, {model.budget: 1000, data.limit: 20}]
grid:
  defense:
    RAND-Pre: configs/defenses/rand-pre.yaml
    RAND-Post: configs/defenses/rand-post.yaml
  attack: configs/axes/attacks.yaml
