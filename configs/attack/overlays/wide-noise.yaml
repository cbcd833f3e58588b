# The setting of the paper's ablations.
model:
  attack:
    class_path: Certifiable
    init_args:
      p: 0.9
      noise: {class_path: Gaussian, init_args: {sigma: 0.25}}
      search: paper
  budget: 100000
