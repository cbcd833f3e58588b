# The shipped ECAPA-TDNN is to reject true speakers, among ten that it was not trained on. The X-vector guides the search.
model:
  target: librispeech-ecapa-small
  attack:
    class_path: Certifiable
    init_args:
      p: 0.1
      alpha: 0.001
      noise: {class_path: Gaussian, init_args: {sigma: 0.0003}}
      surrogate: librispeech-xvector-small
  budget: 400
data:
  class_path: LibriSpeech
  init_args: {subset: test-clean, test_share: 0.25, limit: 20}
