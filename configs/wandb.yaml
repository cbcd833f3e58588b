# Uploads the run's settings, figures and input ids, and a fit's weights, to Weights & Biases. `upload_inputs` adds the inputs.
trainer:
  logger:
    class_path: pytorch_lightning.loggers.WandbLogger
    init_args: {project: cert-lightning}
