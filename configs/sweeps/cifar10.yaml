# Four shipped models at the usual radii, from scores and from labels: Auto beside the strongest single attacks.
base: [configs/attack/audit.yaml, {model.budget: 500, model.referee_samples: 0, data.limit: 40}]
grid:
  - model: &models
      plain: null
      RAND-Pre: configs/defenses/rand-pre.yaml
      noise-trained: {model.target: cifar10-resnet20-noise0.12}
      TRADES: {model.target: cifar10-resnet20-trades-linf}
    bound:
      8/255: {model.attack.norm: linf, model.attack.epsilon: 8/255}
    attack:
      Auto: null
      Guided: {model.attack: {class_path: Guided, init_args: {feedback: scores}}}
      Square: {model.attack: Square}
      Auto on labels: {model.attack.labels_only: true}
      Guided on labels: {model.attack: Guided}
      ADBA: {model.attack: ADBA}
  - model: *models
    bound:
      l2 0.5: {model.attack.norm: l2, model.attack.epsilon: 0.5}
    attack:
      Auto: null
      Guided: {model.attack: {class_path: Guided, init_args: {feedback: scores}}}
      Auto on labels: {model.attack.labels_only: true}
      Guided on labels: {model.attack: Guided}
