"""Mahalanobis distance to the nearest class (Lee et al. 2018)."""

from typing import Any, NamedTuple

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting, Seen


class Gaussians(NamedTuple):
    centre: Any
    whiten: Any
    means: Any  # after centring and whitening

    def nearest(self, features: Any) -> Any:
        """The squared distance to the nearest mean."""
        white = (features - self.centre) @ self.whiten
        nearest = ((self.means**2).sum(axis=1) - 2 * white @ self.means.T).argmin(axis=1)
        return ((white - self.means[nearest]) ** 2).sum(axis=1)


class Mahalanobis(Detector):
    """Scores min over k of (h − μ_k)ᵀ Σ⁻¹ (h − μ_k), with one pooled within-class Σ.

    It reads one layer, and does not perturb the input as the paper does.
    """

    name = "mahalanobis"
    title = "Mahalanobis"

    def objection(self, data: Fitting) -> str | None:
        return data.no_covariance(2)

    def fit(self, data: Fitting) -> Gaussians:
        centre, whiten = data.moments.centre, data.whiten_within
        return Gaussians(centre, whiten, (data.moments.means - centre) @ whiten)

    def score(self, fitted: Gaussians, outputs: Seen) -> Any:
        return fitted.nearest(outputs.features)
