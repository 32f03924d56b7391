"""Mahalanobis distance to the nearest class (Lee et al. 2018)."""

import numpy as np

from advbench.defenses.ood.base import Detector, Scorer
from advbench.engine import Outputs

RIDGE = 1e-6
MOST_FEATURES = 8192


class Mahalanobis(Detector):
    """Scores min over k of (h − μ_k)ᵀ Σ⁻¹ (h − μ_k), with one pooled within-class Σ.

    h holds the model's features, or its logits if it gives none or more than 8,192. Σ gains a
    millionth of the mean variance on its diagonal, so that a constant feature leaves it regular.
    """

    name = "mahalanobis"
    title = "Mahalanobis"
    least_examples = 2

    def fit(self, outputs: Outputs, labels: np.ndarray) -> Scorer:
        features = _features(outputs)
        centre = features.mean(axis=0)
        classes, index = np.unique(labels, return_inverse=True)
        means = np.stack([features[index == k].mean(axis=0) for k in range(len(classes))])
        ridge = RIDGE * (features.var(axis=0).mean() or 1)
        features -= means[index]
        covariance = features.T @ features / len(features) + ridge * np.eye(len(centre))
        whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T
        means = (means - centre) @ whiten

        def score(outputs: Outputs) -> np.ndarray:
            white = (_features(outputs) - centre) @ whiten
            nearest = ((means**2).sum(axis=1) - 2 * white @ means.T).argmin(axis=1)
            return ((white - means[nearest]) ** 2).sum(axis=1)

        return score


def uses_features(outputs: Outputs) -> bool:
    return outputs.features is not None and outputs.features.shape[1] <= MOST_FEATURES


def _features(outputs: Outputs) -> np.ndarray:
    if uses_features(outputs):
        return np.array(outputs.features, np.float64)
    return np.maximum(outputs.logits, -1e6, dtype=np.float64)  # A masked class has logit −∞.
