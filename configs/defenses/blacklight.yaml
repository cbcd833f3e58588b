model:
  detectors: [Blacklight]
