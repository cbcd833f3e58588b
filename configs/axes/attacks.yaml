# Both certifiable searches and 19 standard attacks, at the paper's radii for CIFAR.
Certifiable: null
Certifiable binary: {model.attack.search: paper}
Bandit linf: {model.attack: {class_path: Bandit, init_args: {norm: linf, epsilon: 0.1}}}
NES linf: {model.attack: {class_path: NES, init_args: {norm: linf, epsilon: 0.1}}}
Parsimonious linf: {model.attack: {class_path: Parsimonious, init_args: {norm: linf, epsilon: 0.1}}}
SignHunter linf: {model.attack: {class_path: SignHunter, init_args: {norm: linf, epsilon: 0.1}}}
Square linf: {model.attack: {class_path: Square, init_args: {norm: linf, epsilon: 0.1}}}
ZOSignSGD linf: {model.attack: {class_path: ZOSignSGD, init_args: {norm: linf, epsilon: 0.1}}}
GeoDA linf: {model.attack: {class_path: GeoDA, init_args: {norm: linf, epsilon: 0.1}}}
HopSkipJump linf: {model.attack: {class_path: HopSkipJump, init_args: {norm: linf, epsilon: 0.1}}}
Opt linf: {model.attack: {class_path: Opt, init_args: {norm: linf, epsilon: 0.1}}}
RayS linf: {model.attack: {class_path: RayS, init_args: {norm: linf, epsilon: 0.1}}}
SignFlip linf: {model.attack: {class_path: SignFlip, init_args: {norm: linf, epsilon: 0.1}}}
SignOpt linf: {model.attack: {class_path: SignOpt, init_args: {norm: linf, epsilon: 0.1}}}
Bandit l2: {model.attack: {class_path: Bandit, init_args: {norm: l2, epsilon: 5}}}
NES l2: {model.attack: {class_path: NES, init_args: {norm: l2, epsilon: 5}}}
SimBA l2: {model.attack: {class_path: SimBA, init_args: {norm: l2, epsilon: 5}}}
Square l2: {model.attack: {class_path: Square, init_args: {norm: l2, epsilon: 5}}}
ZOSignSGD l2: {model.attack: {class_path: ZOSignSGD, init_args: {norm: l2, epsilon: 5}}}
Boundary l2: {model.attack: {class_path: Boundary, init_args: {norm: l2, epsilon: 5}}}
GeoDA l2: {model.attack: {class_path: GeoDA, init_args: {norm: l2, epsilon: 5}}}
HopSkipJump l2: {model.attack: {class_path: HopSkipJump, init_args: {norm: l2, epsilon: 5}}}
Opt l2: {model.attack: {class_path: Opt, init_args: {norm: l2, epsilon: 5}}}
SignOpt l2: {model.attack: {class_path: SignOpt, init_args: {norm: l2, epsilon: 5}}}
CGBA l2: {model.attack: {class_path: CGBA, init_args: {norm: l2, epsilon: 5}}}
QEBA l2: {model.attack: {class_path: QEBA, init_args: {norm: l2, epsilon: 5}}}
SurFree l2: {model.attack: {class_path: SurFree, init_args: {norm: l2, epsilon: 5}}}
PointWise: {model.attack: PointWise}
SparseEvo: {model.attack: SparseEvo}
