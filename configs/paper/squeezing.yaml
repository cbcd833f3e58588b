# Figure 8's detector. For its ROC curves beside Carlini and Wagner's attack, see configs/tradeoff/squeezing.yaml.
base: [configs/attack/cifar10.yaml, configs/attack/overlays/wide-noise.yaml, {model.target: runs/cifar10-resnet110/model.safetensors}]
grid:
  detector:
    Feature Squeezing: {model.detectors: [{class_path: FeatureSqueezing, init_args: {false_positive_rate: 0.05}}]}
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
