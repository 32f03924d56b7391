"""Temperature scaling (Guo et al. 2017)."""

import numpy as np
from numpy.typing import ArrayLike

from advbench.errors import InputError
from advbench.metrics.calibration import checked
from advbench.metrics.logits import log_softmax

_REACH = 1e6  # the temperature is sought within this factor of the logits' spread


def fit_temperature(logits: ArrayLike, labels: ArrayLike) -> float:
    """The T that makes the labels likeliest under softmax(logits / T). Fit it on held-out data."""
    logs = log_softmax(np.asarray(logits))
    _, labels = checked(np.exp(logs), labels)
    possible = np.isfinite(logs)
    logs = np.where(possible, logs - logs.max(axis=1, keepdims=True), 0)
    rows = possible[np.arange(len(logs)), labels]  # No temperature helps a label of probability 0.
    spread, own = -logs.mean(), logs[np.arange(len(logs)), labels]

    def derivatives(sharpness: float) -> tuple[float, float]:
        """Of the negative log-likelihood by 1 / T, in which it is convex."""
        weights = np.exp(logs * sharpness) * possible
        mean, square = (
            (weights * one).sum(axis=1) / weights.sum(axis=1) for one in (logs, logs**2)
        )
        return (mean - own)[rows].sum(), (square - mean**2)[rows].sum()

    sharpness = 1 / (spread or 1)
    low, high = sharpness / _REACH, sharpness * _REACH
    if not derivatives(low)[0] < 0 < derivatives(high)[0]:
        raise InputError(
            "No temperature fits: the predictions are all right, or no better than chance. Give "
            "more held-out examples."
        )
    # Newton's method, kept in a bracket. Importing SciPy's would take longer than a small run.
    for _ in range(100):
        slope, curvature = derivatives(sharpness)
        low, high = (sharpness, high) if slope < 0 else (low, sharpness)
        step = -slope / max(curvature, 1e-300)
        if abs(step) < 1e-8 * sharpness:
            break
        sharpness = sharpness + step if low < sharpness + step < high else np.sqrt(low * high)
    return float(1 / sharpness)
