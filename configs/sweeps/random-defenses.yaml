# Both certifiable searches against the two random defenses.
base: [configs/attack/cifar10.yaml, {data.limit: 110}]
grid:
  defense:
    RAND-Pre: configs/defenses/rand-pre.yaml
    RAND-Post: configs/defenses/rand-post.yaml
  search:
    default: {model.budget: 450}
    paper: {model.attack.search: paper, model.budget: 10000}
