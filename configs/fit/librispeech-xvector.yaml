# The published network's size, on 213 of train-clean-100's 251 speakers.
model:
  class_path: SpeakerEmbedder
  init_args:
    architecture: {name: xvector512, classes: 213}
    optimization: {method: adamw, rate: 1e-3, weight_decay: 0.01}
data:
  class_path: LibriSpeech
  init_args: {subset: train-clean-100, test_share: 0.1, validation: 0.05, workers: 8}
trainer:
  max_epochs: 20
