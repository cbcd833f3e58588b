"""One algorithm a file. An attack is a generator for one input: it yields queries and receives answers."""

from cert_lightning.attacks.adaptive.attack import Adaptive
from cert_lightning.attacks.auto import Auto
from cert_lightning.attacks.certifiable.attack import Certifiable
from cert_lightning.attacks.certifiable.certifier import Certifier
from cert_lightning.attacks.certifiable.paper import GeometricShifting, PaperSearch
from cert_lightning.attacks.certifiable.search import Search
from cert_lightning.attacks.controls import RandomSearch, WithNoise
from cert_lightning.attacks.guided.attack import Guided
from cert_lightning.attacks.guided.search import GuidedSearch
from cert_lightning.attacks.label.adba import ADBA
from cert_lightning.attacks.label.boundary import Boundary
from cert_lightning.attacks.label.cgba import CGBA
from cert_lightning.attacks.label.geoda import GeoDA
from cert_lightning.attacks.label.hop_skip_jump import HopSkipJump
from cert_lightning.attacks.label.opt import Opt
from cert_lightning.attacks.label.pointwise import PointWise
from cert_lightning.attacks.label.qeba import QEBA
from cert_lightning.attacks.label.rays import RayS
from cert_lightning.attacks.label.sign_flip import SignFlip
from cert_lightning.attacks.label.sign_opt import SignOpt
from cert_lightning.attacks.label.sparse_evo import SparseEvo
from cert_lightning.attacks.label.surfree import SurFree
from cert_lightning.attacks.label.ttba import TtBA
from cert_lightning.attacks.score.bandit import Bandit
from cert_lightning.attacks.score.nes import NES
from cert_lightning.attacks.score.parsimonious import Parsimonious
from cert_lightning.attacks.score.sign_hunter import SignHunter
from cert_lightning.attacks.score.simba import SimBA
from cert_lightning.attacks.score.square import Square
from cert_lightning.attacks.score.zo_signsgd import ZOSignSGD
from cert_lightning.query.attack import Attack, Problem

__all__ = [
    "ADBA",
    "CGBA",
    "NES",
    "QEBA",
    "Adaptive",
    "Attack",
    "Auto",
    "Bandit",
    "Boundary",
    "Certifiable",
    "Certifier",
    "GeoDA",
    "GeometricShifting",
    "Guided",
    "GuidedSearch",
    "HopSkipJump",
    "Opt",
    "PaperSearch",
    "Parsimonious",
    "PointWise",
    "Problem",
    "RandomSearch",
    "RayS",
    "Search",
    "SignFlip",
    "SignHunter",
    "SignOpt",
    "SimBA",
    "SparseEvo",
    "Square",
    "SurFree",
    "TtBA",
    "WithNoise",
    "ZOSignSGD",
]
