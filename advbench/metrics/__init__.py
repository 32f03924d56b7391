"""Metrics on NumPy arrays. Rates are fractions, and a larger OOD score means more outlying."""

from advbench.metrics.calibration import Reliability, ece, log_softmax, nll, reliability
from advbench.metrics.detection import auroc, fpr_at_tpr
from advbench.metrics.intervals import wilson_interval

__all__ = [
    "Reliability",
    "auroc",
    "ece",
    "fpr_at_tpr",
    "log_softmax",
    "nll",
    "reliability",
    "wilson_interval",
]
