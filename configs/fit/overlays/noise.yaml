# Turns a classifier's recipe into training on noise, for the Smoothed defense at the same sigma.
model:
  class_path: Classifier
  init_args:
    noise: {class_path: Gaussian, init_args: {sigma: 0.25}}
