"""Does confidence match accuracy?"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from advbench.errors import InputError, require_count


class Reliability(NamedTuple):
    """A reliability diagram: one entry per confidence bin. Empty bins hold zeros."""

    count: np.ndarray  # type: ignore[assignment]
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def ece(self) -> float:
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.count))


def reliability(confidence: ArrayLike, correct: ArrayLike, bins: int = 15) -> Reliability:
    """Sorts predictions into the bins ((i − 1)/bins, i/bins], so that 1.0 falls in the last."""
    require_count("bins", bins)
    confidence = np.asarray(confidence)
    # Edges in the confidences' own precision: a float32 0.6 belongs to the bin that ends at 0.6.
    edges = (np.arange(1, bins) / bins).astype(np.result_type(confidence, np.float32))
    index = np.searchsorted(edges, confidence)
    count = np.bincount(index, minlength=bins)
    sums = (np.bincount(index, np.asarray(values), bins) for values in (confidence, correct))
    return Reliability(count, *(total / np.maximum(count, 1) for total in sums))


def ece(probabilities: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """Expected calibration error of the top label (Naeini et al. 2015; Guo et al. 2017).

    >>> round(ece([[0.92, 0.08], [1.0, 0.0]], [0, 1], bins=10), 2)
    0.46
    """
    probabilities, labels = _checked(probabilities, labels)
    return reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == labels, bins).ece


def nll(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Mean negative log-likelihood of the labels, in nats."""
    probabilities, labels = _checked(probabilities, labels)
    with np.errstate(divide="ignore"):
        return float(-np.log(probabilities[np.arange(len(labels)), labels], dtype=float).mean())


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log-probabilities in double precision, exact also where the top one is next to 0."""
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    others = np.exp(shifted)
    others[np.arange(len(logits)), logits.argmax(axis=1)] = 0
    return shifted - np.log1p(others.sum(axis=1, keepdims=True))


def _checked(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    probabilities, labels = np.asarray(probabilities), np.asarray(labels)
    if probabilities.ndim != 2 or labels.shape != probabilities.shape[:1] or not labels.size:
        raise InputError(
            "Give probabilities as [examples, classes] and labels as [examples], "
            f"not {probabilities.shape} and {labels.shape}."
        )
    if not (probabilities.min() >= 0 and np.abs(probabilities.sum(axis=1) - 1).max() < 0.02):
        raise InputError("Each row must be probabilities that sum to 1. Apply a softmax to logits.")
    classes = probabilities.shape[1]
    if not (labels.min() >= 0 and labels.max() < classes and (labels == labels.astype(int)).all()):
        raise InputError(f"Labels must be whole numbers from 0 to {classes - 1}.")
    return probabilities, labels.astype(int)
