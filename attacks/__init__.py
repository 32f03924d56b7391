"""Attacks: one file each, as pure functions of one example."""

from advbench.attacks.apgd import APGD
from advbench.attacks.base import Answer, Attack, Problem
from advbench.attacks.bim import BIM
from advbench.attacks.coordinate import Coordinate
from advbench.attacks.cw import CW
from advbench.attacks.fab import FAB
from advbench.attacks.fgsm import FGSM
from advbench.attacks.fmn import FMN
from advbench.attacks.genetic import Genetic, Vidnerova
from advbench.attacks.hopskipjump import HopSkipJump
from advbench.attacks.lbfgs import LBFGS
from advbench.attacks.pgd import PGD
from advbench.attacks.rays import RayS
from advbench.attacks.saliency import Saliency
from advbench.attacks.sgd import SGD
from advbench.attacks.spatial import Spatial
from advbench.attacks.square import Square

__all__ = [
    "APGD",
    "BIM",
    "CW",
    "FAB",
    "FGSM",
    "FMN",
    "LBFGS",
    "PGD",
    "SGD",
    "Answer",
    "Attack",
    "Coordinate",
    "Genetic",
    "HopSkipJump",
    "Problem",
    "RayS",
    "Saliency",
    "Spatial",
    "Square",
    "Vidnerova",
]
