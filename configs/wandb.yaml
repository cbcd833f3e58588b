# Uploads the run's settings, metrics, inputs, examples, certificates and weights to Weights & Biases.
trainer:
  logger:
    class_path: pytorch_lightning.loggers.WandbLogger
    init_args: {project: cert-lightning}
