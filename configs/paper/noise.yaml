# Table 10 and Figure 9: the family of the noise.
grid:
  model: configs/axes/paper-image-models.yaml
  noise:
    Gaussian: null
    Cauchy: {model.attack.noise: {class_path: Cauchy, init_args: {scale: 0.01969}}}
    secant: {model.attack.noise: {class_path: HyperbolicSecant, init_args: {sigma: 0.25}}}
    beta 1.5: {model.attack.noise: {class_path: GeneralizedNormal, init_args: {sigma: 0.25, beta: 1.5}}}
    beta 3: {model.attack.noise: {class_path: GeneralizedNormal, init_args: {sigma: 0.25, beta: 3}}}
needs:
  runs/cifar10-resnet110/model.safetensors: fit --config configs/fit/cifar10-resnet110.yaml --run_dir runs/cifar10-resnet110
