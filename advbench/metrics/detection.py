"""How well does a score tell outliers from inliers? Larger scores mean more outlying."""

import math

import numpy as np
from numpy.typing import ArrayLike

from advbench.errors import InputError, unknown


def auroc(inlier_scores: ArrayLike, outlier_scores: ArrayLike) -> float:
    """The chance that an outlier scores above an inlier, ties counting half.

    A value below 0.5 is returned as it is: the outliers look more familiar than the inliers.

    >>> auroc([100, 101], [102, 103])
    1.0
    """
    inliers, outliers = _sorted(inlier_scores), _sorted(outlier_scores)
    below = inliers.searchsorted(outliers, "left") + inliers.searchsorted(outliers, "right")
    return float(below.mean() / (2 * len(inliers)))


def aupr(inlier_scores: ArrayLike, outlier_scores: ArrayLike) -> float:
    """Average precision, with outliers positive. Chance is their share of all scores."""
    inliers, outliers = _sorted(inlier_scores), _sorted(outlier_scores)
    false, true = (len(one) - one.searchsorted(outliers) for one in (inliers, outliers))
    return float((true / (true + false)).mean())


def roc(
    inlier_scores: ArrayLike, outlier_scores: ArrayLike, points: int = 101
) -> tuple[np.ndarray, np.ndarray]:
    """The shares of inliers and of outliers flagged, rising, at up to about `points` thresholds."""
    both = _sorted(inlier_scores), _sorted(outlier_scores)
    places = np.linspace(0, 1, max(points // 2, 2))
    cuts = np.unique([np.quantile(one, places, method="nearest") for one in both])[::-1]
    false, true = (np.append(0, 1 - one.searchsorted(cuts) / len(one)) for one in both)
    return false, true


def fpr_at_tpr(
    inlier_scores: ArrayLike,
    outlier_scores: ArrayLike,
    tpr: float = 0.95,
    positive: str = "outlier",
) -> float:
    """The false-positive rate at the strictest threshold that catches `tpr` of the positives.

    With outliers positive, it is the share of inliers flagged. With `positive="inlier"`, as in
    many papers, it is the share of outliers let through.
    """
    if positive not in ("outlier", "inlier"):
        raise unknown("positive class", positive, ("outlier", "inlier"))
    if not 0 < tpr <= 1:
        raise InputError(f"tpr must be a fraction above 0 and up to 1, such as 0.95, not {tpr}.")
    negatives, positives = _sorted(inlier_scores), _sorted(outlier_scores)
    if positive == "inlier":
        negatives, positives = -positives, -negatives[::-1]
    caught = max(math.ceil(tpr * len(positives) - 1e-9), 1)
    return float((negatives >= positives[-caught]).mean())


def _sorted(scores: ArrayLike) -> np.ndarray:
    scores = np.asarray(scores)
    scores = scores.astype(np.result_type(scores, np.float32), copy=False)
    if scores.ndim != 1 or not scores.size or np.isnan(scores).any():
        raise InputError("Give one score per example: a flat, non-empty array with no NaN.")
    return np.sort(scores)
