# Tables 8 and 40, and Figure 5: the success probability to prove.
grid:
  - model: configs/axes/paper-image-models.yaml
    p: &p
      p 0.5: {model.attack.p: 0.5}
      p 0.6: {model.attack.p: 0.6}
      p 0.7: {model.attack.p: 0.7}
      p 0.8: {model.attack.p: 0.8}
      p 0.9: {model.attack.p: 0.9}
      p 0.95: {model.attack.p: 0.95}
  - model: {LibriSpeech: configs/attack/librispeech.yaml}
    p: *p
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
