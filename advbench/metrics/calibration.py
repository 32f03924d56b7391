"""Does confidence match accuracy? Each measure takes `[examples, classes]` and `[examples]`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from advbench.errors import InputError
from advbench.metrics.bins import equal_mass, reliability, sweep


def ece(probabilities: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """Expected calibration error of the top label (Naeini et al. 2015; Guo et al. 2017).

    >>> round(ece([[0.92, 0.08], [1.0, 0.0]], [0, 1], bins=10), 2)
    0.46
    """
    return reliability(*_top_label(probabilities, labels), bins).ece


def mce(probabilities: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """The largest gap between accuracy and confidence in any of ECE's bins."""
    return float(reliability(*_top_label(probabilities, labels), bins).gaps.max())


def ece_sweep(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """ECE over the most bins of equal size whose accuracies rise (Roelofs et al. 2022)."""
    return sweep(*_top_label(probabilities, labels)).ece


def classwise_ece(probabilities: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """The mean over classes of the ECE of each one's probability (Kull et al. 2019)."""
    return float(np.mean([reliability(*one, bins).ece for one in _by_class(probabilities, labels)]))


def ace(probabilities: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """Adaptive calibration error: the mean gap in each class's bins of equal size (Nixon 2019)."""
    return tace(probabilities, labels, bins, -1)


def tace(
    probabilities: ArrayLike, labels: ArrayLike, bins: int = 15, threshold: float = 0.01
) -> float:
    """ACE on the probabilities above `threshold`. A class with none is left out; with none, 0."""
    gaps = [
        equal_mass(values[kept], true[kept])(bins).gaps.mean()
        for values, true in _by_class(probabilities, labels)
        if (kept := values > threshold).any()
    ]
    return float(np.mean(gaps or 0))


def brier(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The mean squared distance from the probabilities to the one-hot label, from 0 to 2."""
    return float(squared_errors(*checked(probabilities, labels)).mean(dtype=float))


def nll(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Mean negative log-likelihood of the labels, in nats."""
    with np.errstate(divide="ignore"):
        return float(-np.log(_of(*checked(probabilities, labels)), dtype=float).mean())


def squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", probabilities, probabilities)
    return np.maximum(squares - 2 * _of(probabilities, labels) + 1, 0)


def _of(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return probabilities.take(np.arange(0, probabilities.size, probabilities.shape[1]) + classes)


def _top_label(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    probabilities, labels = checked(probabilities, labels)
    predicted = probabilities.argmax(axis=1)
    return _of(probabilities, predicted), predicted == labels


def _by_class(probabilities: ArrayLike, labels: ArrayLike) -> Iterator[tuple[Any, Any]]:
    probabilities, labels = checked(probabilities, labels)
    return ((values.copy(), labels == index) for index, values in enumerate(probabilities.T))


def checked(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    probabilities, labels = np.asarray(probabilities), np.asarray(labels)
    if probabilities.ndim != 2 or labels.shape != probabilities.shape[:1] or not probabilities.size:
        raise InputError(
            "Give probabilities as [examples, classes] and labels as [examples], "
            f"not {probabilities.shape} and {labels.shape}."
        )
    probabilities = np.asarray(probabilities, np.result_type(probabilities, np.float32), "C")
    classes = probabilities.shape[1]
    sums = probabilities @ np.ones(classes, probabilities.dtype)
    if not (probabilities.min() >= 0 and sums.min() > 0.98 and sums.max() < 1.02):
        raise InputError("Each row must be probabilities that sum to 1. Apply a softmax to logits.")
    whole = labels.dtype.kind in "iub" or (labels.dtype.kind == "f" and not (labels % 1).any())
    if not (whole and labels.min() >= 0 and labels.max() < classes):
        raise InputError(f"Labels must be whole numbers from 0 to {classes - 1}.")
    return probabilities, labels.astype(int, copy=False)
