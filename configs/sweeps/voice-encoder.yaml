# Small versions of the paper's Tables 39 to 41, and a quiet attack, on the encoder in examples/voice_encoder.py.
base:
  - configs/attack/librispeech-small.yaml
  - model.target: examples.voice_encoder:VoiceEncoder
    model.attack.p: 0.9
    model.attack.noise.sigma: 0.1
    model.budget: 3000
    model.referee_samples: 30
    data.test_share: 1.0
    data.seconds: 1.6
    data.limit: 10
grid:
  - setting:
      sigma 0.05: {model.attack.noise.sigma: 0.05}
      sigma 0.1: null
      sigma 0.15: {model.attack.noise.sigma: 0.15}
      p 0.5: {model.attack.p: 0.5}
      p 0.7: {model.attack.p: 0.7}
      p 0.95: {model.attack.p: 0.95}
    search:
      default: {model.attack.surrogate: null}
      SSSP shifted: {model.attack.search: {class_path: PaperSearch, init_args: {localization: sssp, samples: 200}}}
  - setting: {sigma 0.1: null}
    search:
      SSSP:
        model.attack.search: {class_path: PaperSearch, init_args: {localization: sssp, samples: 200, shifting: null}}
      random:
        model.attack.search: {class_path: PaperSearch, init_args: {localization: random, samples: 200, shifting: null}}
        model.attack.surrogate: null
      random shifted:
        model.attack.search: {class_path: PaperSearch, init_args: {localization: random, samples: 200}}
        model.attack.surrogate: null
  - setting: {quiet: {model.attack.p: 0.1, model.attack.noise.sigma: 0.0003}}
    search:
      binary shifted: {model.attack.search: paper, model.attack.surrogate: null}
      SSSP shifted:
        model.attack.search:
          class_path: PaperSearch
          init_args: {localization: sssp, growth: 0.001, ascent_step_size: 0.0005}
      default on 300: {model.attack.surrogate: null, model.budget: 300}
      default: {model.attack.surrogate: null, model.budget: 2400}
      default with the X-vector: {model.budget: 1000}
  - setting:
      impostor: {data.pairs: different}
      RAND-Pre: {model.defenses: [{class_path: RandPre, init_args: {sigma: 0.002}}]}
      RAND-Post: configs/defenses/rand-post.yaml
    search:
      default: {model.attack.p: 0.1, model.attack.noise.sigma: 0.0003, model.attack.surrogate: null, model.budget: 600}
      HopSkipJump: {model.attack: HopSkipJump, model.budget: 600}
