"""Deep nearest neighbours (Sun et al. 2022)."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting, Seen
from advbench.engine.layout import cpu_lanes, threads
from advbench.errors import require_count

_PAIRS_AT_ONCE = 2**22


@dataclass(frozen=True)
class KNN(Detector):
    """Scores the distance to the k-th nearest fitted feature, with all scaled to length 1."""

    name = "knn"
    title = "kNN"

    k: int = 50

    def __post_init__(self) -> None:
        require_count("k", self.k)

    def objection(self, data: Fitting) -> str | None:
        return data.sample().too_few(self.k)

    def fit(self, data: Fitting) -> np.ndarray:
        """Rows of −2h and ‖h‖², so that one product gives all squared distances but for a shift."""
        sample, start = data.sample(), 0
        bank = np.empty((len(sample), data.width + 1), np.float32)
        for outputs, _ in sample:
            scaled = unit(outputs.features)
            bank[start : (start := start + len(scaled))] = np.c_[
                -2 * scaled, (scaled**2).sum(axis=1)
            ]
        return bank

    def score(self, fitted: Any, outputs: Seen) -> Any:
        scaled = unit(outputs.features)
        arrays = scaled.__array_namespace__()
        queries = arrays.concat([scaled, arrays.ones((len(scaled), 1))], axis=1).astype(np.float32)
        if arrays is np:
            parts = np.array_split(queries, len(scaled) * len(fitted) // _PAIRS_AT_ONCE + 1)
            lanes = (np.array_split(part @ fitted.T, cpu_lanes()) for part in parts)
            kth = np.concatenate([one for rows in lanes for one in threads().map(self._kth, rows)])
        else:
            nearest = jax.lax.top_k(-jax.lax.stop_gradient(queries) @ fitted.T, self.k)[1]
            kth = (queries * fitted[nearest[:, -1]]).sum(axis=1)
        return arrays.sqrt((kth + (scaled**2).sum(axis=1)).clip(1e-12))

    def _kth(self, squares: np.ndarray) -> np.ndarray:
        squares.partition(self.k - 1)
        return squares[:, self.k - 1].copy()


def unit(features: Any) -> Any:
    return features / (features**2).sum(axis=1, keepdims=True).clip(1e-24) ** 0.5
