"""Predictions sorted into bins of confidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from advbench.errors import require_count

MOST_BINS = 1000  # of a sweep


class Reliability(NamedTuple):
    """A reliability diagram: one entry per confidence bin. Empty bins hold zeros."""

    count: np.ndarray  # type: ignore[assignment]
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def gaps(self) -> np.ndarray:
        """Those of the bins that are not empty."""
        return np.abs(self.accuracy - self.confidence)[self.count > 0]

    @property
    def ece(self) -> float:
        return float(np.average(self.gaps, weights=self.count[self.count > 0]))


def reliability(confidence: ArrayLike, correct: ArrayLike, bins: int = 15) -> Reliability:
    """Sorts predictions into the bins ((i − 1)/bins, i/bins], so that 1.0 falls in the last."""
    require_count("bins", bins)
    confidence = np.asarray(confidence)
    # Edges in the confidences' own precision: a float32 0.6 belongs to the bin that ends at 0.6.
    edges = (np.arange(1, bins) / bins).astype(np.result_type(confidence, np.float32))
    index = np.zeros(len(confidence), np.min_scalar_type(2 * bins))
    if bins > 100:
        index += edges.searchsorted(confidence).astype(index.dtype)
    for edge in edges if bins <= 100 else ():  # Many times faster than a search.
        index += confidence > edge
    outcomes = np.bincount(2 * index + np.asarray(correct, bool), minlength=2 * bins).reshape(-1, 2)
    count, total = outcomes.sum(axis=1), np.bincount(index, confidence, bins)
    return Reliability(count, *(one / np.maximum(count, 1) for one in (total, outcomes[:, 1])))


def equal_mass(confidence: np.ndarray, correct: np.ndarray) -> Callable[[int], Reliability]:
    """From a number of bins to bins of equal size. Tied values stay together, in the lower one."""
    ordered, hits = np.sort(confidence), np.sort(confidence[correct])
    sums = np.append(0, ordered.cumsum(dtype=float))

    def diagram(bins: int) -> Reliability:
        require_count("bins", bins)
        size, larger = divmod(len(ordered), bins)
        cuts = np.arange(1, min(bins, len(ordered)) + 1)
        edges = ordered[cuts * size + np.minimum(cuts, larger) - 1]
        ends, right = (np.append(0, one.searchsorted(edges, "right")) for one in (ordered, hits))
        count = np.diff(ends)
        return Reliability(
            count, *(np.diff(one) / np.maximum(count, 1) for one in (sums[ends], right))
        )

    return diagram


def sweep(confidence: np.ndarray, correct: np.ndarray) -> Reliability:
    """Adds bins of equal size for as long as their accuracies do not fall."""
    diagram = equal_mass(confidence, correct)
    kept = diagram(1)
    mixed = 0 < kept.accuracy[0] < 1  # Otherwise any number of bins gives the same error.
    for bins in range(2, min(len(confidence), MOST_BINS) + 1) if mixed else ():
        finer = diagram(bins)
        if (np.diff(finer.accuracy[finer.count > 0]) < 0).any():
            break
        kept = finer
    return kept
