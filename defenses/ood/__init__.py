"""OOD detectors. A larger score always means more outlying."""

from advbench.defenses.ood.base import DETECTORS, CrossFitted, Detector
from advbench.defenses.ood.mahalanobis import Mahalanobis
from advbench.defenses.ood.msp import MaxSoftmax

__all__ = ["DETECTORS", "CrossFitted", "Detector", "Mahalanobis", "MaxSoftmax"]
