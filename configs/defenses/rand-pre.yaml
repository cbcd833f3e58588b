model:
  defenses: [{class_path: RandPre, init_args: {sigma: 0.02}}]
