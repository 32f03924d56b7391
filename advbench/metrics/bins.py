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
    return _sorted_bins(confidence, np.asarray(correct, bool))(edges)


def equal_mass(confidence: np.ndarray, correct: np.ndarray) -> Callable[[int], Reliability]:
    """From a number of bins to bins of equal size. Tied values stay together, in the lower one."""
    ordered = np.sort(confidence)
    cut = _sorted_bins(confidence, correct, ordered)

    def diagram(bins: int) -> Reliability:
        require_count("bins", bins)
        size, larger = divmod(len(ordered), bins)
        ends = np.arange(1, min(bins, len(ordered)))
        return cut(ordered[ends * size + np.minimum(ends, larger) - 1])

    return diagram


def sweep(confidence: np.ndarray, correct: np.ndarray) -> Reliability:
    """Adds bins of equal size for as long as their accuracies do not fall."""
    diagram = equal_mass(confidence, correct)
    kept = diagram(1)
    for bins in range(2, min(len(confidence), MOST_BINS) + 1):
        finer = diagram(bins)
        if (np.diff(finer.accuracy[finer.count > 0]) < 0).any():
            break
        kept = finer
    return kept


def _sorted_bins(
    confidence: np.ndarray, correct: np.ndarray, ordered: np.ndarray | None = None
) -> Callable[[np.ndarray], Reliability]:
    """From the bins' upper edges, the last left out, to the diagram. Sorting beats searching."""
    ordered = np.sort(confidence) if ordered is None else ordered
    hits = np.sort(confidence[correct])

    def cut(edges: np.ndarray) -> Reliability:
        ends, right = (
            np.concatenate([[0], values.searchsorted(edges, "right"), [len(values)]])
            for values in (ordered, hits)
        )
        count, total = np.diff(ends), np.zeros(len(edges) + 1)
        total[count > 0] = np.add.reduceat(ordered, ends[:-1][count > 0], dtype=float)
        return Reliability(count, *(one / np.maximum(count, 1) for one in (total, np.diff(right))))

    return cut
