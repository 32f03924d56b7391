"""From a model's outputs to confidence, likelihood and OOD scores."""

from collections.abc import Callable

import numpy as np

from advbench.defenses.ood import DETECTORS, CrossFitted
from advbench.defenses.ood.base import FOLDS, Batches
from advbench.defenses.ood.mahalanobis import uses_features
from advbench.engine import Outputs
from advbench.metrics import log_softmax
from advbench.store.results import OOD, Table


class Scoring:
    """The detectors, fitted on `batches`. With `cross`, those are the clean set's own."""

    def __init__(self, batches: Batches, cross: bool) -> None:
        outputs, labels = next(batches())[0], np.concatenate([labels for _, labels in batches()])
        self._scorers: dict[str, Callable[[Outputs, np.ndarray | None], np.ndarray]] = {}
        fitted_on = len(labels) * (FOLDS - 1) // FOLDS if cross else len(labels)
        for name, kind in DETECTORS.items():
            if fitted_on < kind.least_examples:
                continue
            if cross:
                self._scorers[name] = CrossFitted(kind(), batches, labels)
            else:
                self._scorers[name] = _ignoring_ids(kind().fit(batches))
        self.method = (
            f"Mahalanobis uses the model's {'features' if uses_features(outputs) else 'logits'}. "
        ) + (
            f"Detectors are cross-fitted on the clean set in {FOLDS} folds, so that no example is "
            "scored by a detector that saw it."
            if cross
            else f"Detectors are fitted on {len(labels):,} separate examples."
        )

    def ood(self, outputs: Outputs, ids: np.ndarray | None = None) -> Table:
        """A point at which the model returns NaN is as outlying as can be."""
        with np.errstate(invalid="ignore"):
            scores = {OOD + name: score(outputs, ids) for name, score in self._scorers.items()}
        return {column: np.nan_to_num(values, nan=1e300) for column, values in scores.items()}

    def columns(self, outputs: Outputs, labels: np.ndarray, ids: np.ndarray) -> Table:
        logs = log_softmax(outputs.logits)
        likelihood = {
            "confidence": np.exp(logs.max(axis=1)),
            "nll": -logs[np.arange(len(ids)), labels],
        }
        return likelihood | self.ood(outputs, ids)


def _ignoring_ids(score: Callable[[Outputs], np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda outputs, ids: score(outputs)
