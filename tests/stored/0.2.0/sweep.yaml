base: {model.target: "support:brightness_scores", model.budget: 200, model.referee_samples: 20, data: {class_path: ImageFolder, init_args: {root: photos}}}
grid:
  attack:
    paper: {model.attack.search: {class_path: PaperSearch}}
    Square: {model.attack: {class_path: Square, init_args: {epsilon: 0.1}}}
    HopSkipJump: {model.attack: {class_path: HopSkipJump, init_args: {epsilon: 0.01}}}
