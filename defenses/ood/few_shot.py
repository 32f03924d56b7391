"""A linear head that has seen a few outliers (Fort, Ren and Lakshminarayanan 2021)."""

from typing import Any

import numpy as np

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting, Seen
from advbench.metrics.logits import logsumexp

_MOST_EXAMPLES = 10_000


class FewShot(Detector):
    """Logistic regression over the classes and the known outliers'. It scores their odds."""

    name = "few_shot"
    title = "Few-shot head"
    optional = True

    def objection(self, data: Fitting) -> str | None:
        if data.outliers is None:
            return "needs some outliers to learn from. Give known_outliers"
        return None if len(np.unique(data.labels)) > 1 else "needs two classes. Give more fit_data"

    def fit(self, data: Fitting) -> tuple[Any, Any]:
        """The weights and the bias for the classes, and those for the outliers."""
        from sklearn.linear_model import LogisticRegression

        known: Any = data.outliers
        (inliers, labels), (outliers, kinds) = (
            one.gathered(_MOST_EXAMPLES) for one in (data, known)
        )
        centre, scale = inliers.mean(axis=0), inliers.std() * inliers.shape[1] ** 0.5 or 1
        head = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
        head.fit((np.vstack([inliers, outliers]) - centre) / scale, np.r_[labels, -1 - kinds])
        weights = head.coef_.T / scale
        bias, foreign = head.intercept_ - centre @ weights, head.classes_ < 0
        return (weights[:, ~foreign], bias[~foreign]), (weights[:, foreign], bias[foreign])

    def score(self, fitted: tuple[Any, Any], outputs: Seen) -> Any:
        familiar, foreign = (
            logsumexp(outputs.features @ weights + bias) for weights, bias in fitted
        )
        return foreign - familiar
