"""Mahalanobis distance to the nearest class (Lee et al. 2018)."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from advbench.defenses.ood.base import Batches, Detector, Scorer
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

    def fit(self, batches: Batches) -> Scorer:
        sums: dict[int, Any] = defaultdict(float)
        counts: Counter[int] = Counter()
        for outputs, labels in batches():
            features = _features(outputs)
            counts.update(labels.tolist())
            for label in np.unique(labels).tolist():
                sums[label] += features[labels == label].sum(axis=0)
        classes = sorted(counts)
        shares = np.array([counts[label] for label in classes]) / counts.total()
        means = np.stack([sums[label] / counts[label] for label in classes])
        centre = shares @ means
        covariance = np.zeros((len(centre), len(centre)))
        for outputs, labels in batches():
            residuals = _features(outputs) - means[np.searchsorted(classes, labels)]
            covariance += residuals.T @ residuals / counts.total()
        variance = covariance.diagonal() + shares @ (means - centre) ** 2
        covariance += RIDGE * (variance.mean() or 1) * np.eye(len(centre))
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
