# The paper's Appendix C.5: SpeechBrain's ECAPA-TDNN is to reject true speakers, and its X-vector guides SSSP.
# Either name may be a local folder. The threshold is calibrated on pairs that are not attacked.
model:
  target: speechbrain/spkrec-ecapa-voxceleb
  attack:
    class_path: Certifiable
    init_args:
      p: 0.9
      alpha: 0.001
      noise: {class_path: Gaussian, init_args: {sigma: 0.1}}
      search: {class_path: PaperSearch, init_args: {localization: sssp, samples: 500}}
      surrogate: speechbrain/spkrec-xvect-voxceleb
  budget: 50000
data:
  class_path: LibriSpeech
  init_args: {subset: train-clean-100, limit: 500}
