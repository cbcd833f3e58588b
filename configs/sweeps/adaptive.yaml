# Each detector, at a false-positive rate of 0.1%, against an attacker who adapts and one who does not.
base: [configs/attack/cifar10.yaml, {model.budget: 600, model.referee_samples: 0, data.limit: 20}]
grid:
  - detector:
      none: null
    attack:
      plain: &plain {model.attack: {class_path: Guided, init_args: {epsilon: 0.75}}}
  - detector:
      Blacklight: {model.detectors: [{class_path: Blacklight, init_args: &rejects {false_positive_rate: 0.001, reject: true}}]}
      PIHA: {model.detectors: [{class_path: PIHA, init_args: *rejects}]}
      StatefulDetection: {model.detectors: [{class_path: StatefulDetection, init_args: *rejects}]}
      NearestNeighbor: {model.detectors: [{class_path: NearestNeighbor, init_args: *rejects}]}
      NoiseDetector: {model.detectors: [{class_path: NoiseDetector, init_args: *rejects}]}
      GWAD: {model.detectors: [{class_path: GWAD, init_args: *rejects}]}
      GWAD screened: {model.detectors: [{class_path: GWAD, init_args: {<<: *rejects, screened: true}}]}
      SEAT: {model.detectors: [{class_path: SEAT, init_args: {<<: *rejects, ban_after: null}}]}
      FeatureSqueezing: {model.detectors: [{class_path: FeatureSqueezing, init_args: *rejects}]}
      NearestNeighbor and NoiseDetector:
        model.detectors:
          - {class_path: NearestNeighbor, init_args: &shared {false_positive_rate: 0.0005, reject: true}}
          - {class_path: NoiseDetector, init_args: *shared}
      NearestNeighbor and GWAD:
        model.detectors: [{class_path: NearestNeighbor, init_args: *shared}, {class_path: GWAD, init_args: *shared}]
    attack: &both
      plain: *plain
      adaptive: {model.attack: {class_path: Adaptive, init_args: {attack: {class_path: Guided, init_args: {epsilon: 0.75}}}}}
  - detector:
      Blacklight bans: {model.detectors: [{class_path: Blacklight, init_args: &bans {false_positive_rate: 0.001, ban_after: 1}}]}
      PIHA bans: {model.detectors: [{class_path: PIHA, init_args: *bans}]}
      StatefulDetection bans: {model.detectors: [{class_path: StatefulDetection, init_args: *bans}]}
      NearestNeighbor bans: {model.detectors: [{class_path: NearestNeighbor, init_args: *bans}]}
      GWAD bans: {model.detectors: [{class_path: GWAD, init_args: *bans}]}
      GWAD screened bans: {model.detectors: [{class_path: GWAD, init_args: {<<: *bans, screened: true}}]}
      SEAT bans: {model.detectors: [{class_path: SEAT, init_args: *bans}]}
    attack: *both
