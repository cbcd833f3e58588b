# Of test-clean's 40 speakers, 24 train, 6 set the threshold and 10 are left to test and attack.
model:
  class_path: SpeakerEmbedder
  init_args:
    architecture: {name: xvector128, classes: 24}
    optimization: {method: adamw, rate: 4e-3, weight_decay: 0.05}
data:
  class_path: LibriSpeech
  init_args: {subset: test-clean, test_share: 0.25, validation: 0.15, batch_size: 48}
trainer:
  max_epochs: 50
