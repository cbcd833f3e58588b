# The setting of the paper's ablations with RPQs of 200, so that a small budget allows a search.
model:
  attack:
    class_path: Certifiable
    init_args:
      p: 0.9
      noise: {class_path: Gaussian, init_args: {sigma: 0.25}}
      search: {class_path: PaperSearch, init_args: {samples: 200}}
  budget: 3000
