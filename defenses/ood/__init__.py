"""OOD detectors. A larger score always means more outlying."""

# Reports list them in this order.
# isort: off
from advbench.defenses.ood.base import DETECTORS, Detector
from advbench.defenses.ood.fitting import Fitting
from advbench.defenses.ood.msp import MaxSoftmax
from advbench.defenses.ood.max_logit import MaxLogit
from advbench.defenses.ood.entropy import Entropy
from advbench.defenses.ood.energy import Energy
from advbench.defenses.ood.mahalanobis import Mahalanobis
from advbench.defenses.ood.relative_mahalanobis import RelativeMahalanobis
from advbench.defenses.ood.knn import KNN
from advbench.defenses.ood.vim import ViM
from advbench.defenses.ood.disagreement import Disagreement

__all__ = [
    "DETECTORS",
    "KNN",
    "Detector",
    "Disagreement",
    "Energy",
    "Entropy",
    "Fitting",
    "Mahalanobis",
    "MaxLogit",
    "MaxSoftmax",
    "RelativeMahalanobis",
    "ViM",
]
