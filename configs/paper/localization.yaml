# Tables 9 and 41, and Figures 6 and 7: how the centre is found.
grid:
  - model: configs/axes/paper-image-models.yaml
    search:
      sssp: {model.attack.search: {class_path: PaperSearch, init_args: {localization: sssp, shifting: null}}}
      binary: {model.attack.search: {class_path: PaperSearch, init_args: {localization: binary, shifting: null}}}
      random shifted: {model.attack.search: {class_path: PaperSearch, init_args: {localization: random}}}
      sssp shifted: {model.attack.search: {class_path: PaperSearch, init_args: {localization: sssp}}}
      binary shifted: {model.attack.search: {class_path: PaperSearch, init_args: {localization: binary}}}
  - model: {LibriSpeech: configs/attack/librispeech.yaml}
    search:
      random: {model.attack.search: {class_path: PaperSearch, init_args: {localization: random, shifting: null}}, model.attack.surrogate: null}
      random shifted: {model.attack.search: {class_path: PaperSearch, init_args: {localization: random}}, model.attack.surrogate: null}
      sssp: {model.attack.search: {class_path: PaperSearch, init_args: {localization: sssp, shifting: null}}}
      sssp shifted: {model.attack.search: {class_path: PaperSearch, init_args: {localization: sssp}}}
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
