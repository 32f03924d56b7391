"""Relative Mahalanobis distance (Ren et al. 2021)."""

from typing import Any

import numpy as np

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting, Seen
from advbench.defenses.ood.mahalanobis import Gaussians, Mahalanobis


class RelativeMahalanobis(Detector):
    """Scores the Mahalanobis distance, less that to one Gaussian over all classes."""

    name = "relative_mahalanobis"
    title = "Relative Mahalanobis"

    def objection(self, data: Fitting) -> str | None:
        return data.no_covariance(data.width + len(np.unique(data.labels)))

    def fit(self, data: Fitting) -> tuple[Gaussians, Gaussians]:
        background = Gaussians(data.moments.centre, data.whiten_total, np.zeros((1, data.width)))
        return Mahalanobis().fit(data), background

    def score(self, fitted: tuple[Gaussians, Gaussians], outputs: Seen) -> Any:
        classes, background = fitted
        return classes.nearest(outputs.features) - background.nearest(outputs.features)
