model:
  defenses: [{class_path: RandPost, init_args: {sigma: 0.2}}]
