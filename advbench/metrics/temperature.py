"""Temperature scaling (Guo et al. 2017)."""

import numpy as np
from numpy.typing import ArrayLike

from advbench.errors import InputError
from advbench.metrics.calibration import checked
from advbench.metrics.logits import log_softmax

_REACH = 14.0  # the temperature is sought within e to this power of the logits' spread


def fit_temperature(logits: ArrayLike, labels: ArrayLike) -> float:
    """The T that makes the labels likeliest under softmax(logits / T). Fit it on held-out data."""
    from scipy.optimize import brentq

    logs = log_softmax(np.asarray(logits))
    _, labels = checked(np.exp(logs), labels)
    possible = np.isfinite(logs)
    logs = np.where(possible, logs - logs.max(axis=1, keepdims=True), 0)
    rows = possible[np.arange(len(logs)), labels]  # No temperature helps a label of probability 0.
    spread, own = -logs.mean(), logs[np.arange(len(logs)), labels]

    def slope(power: float) -> float:
        """Of the negative log-likelihood by 1 / T. It falls as T rises."""
        weights = np.exp(logs / (spread * np.exp(power))) * possible
        return ((weights * logs).sum(axis=1) / weights.sum(axis=1) - own)[rows].sum()

    if not (spread > 0 and slope(-_REACH) > 0 > slope(_REACH)):
        raise InputError(
            "No temperature fits: the predictions are all right, or no better than chance. Give "
            "more held-out examples."
        )
    return float(spread * np.exp(brentq(slope, -_REACH, _REACH, xtol=1e-7)))
