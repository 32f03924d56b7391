"""What a detector is, and how one is fitted without a data set of its own."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from advbench.engine import Outputs

Scorer = Callable[[Outputs], np.ndarray]

DETECTORS: dict[str, type["Detector"]] = {}
FOLDS = 5


class Detector:
    """A subclass that sets `name` is registered, and every run then reports it."""

    name: ClassVar[str]
    title: ClassVar[str]
    least_examples: ClassVar[int] = 0  # to be fitted on

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            DETECTORS[cls.name] = cls

    def fit(self, outputs: Outputs, labels: np.ndarray) -> Scorer:
        """Returns the function that gives one score per row of a model's outputs."""
        raise NotImplementedError


class CrossFitted:
    """Scores example `id`, clean or attacked, with a detector that was fitted without it."""

    def __init__(self, detector: Detector, outputs: Outputs, labels: np.ndarray) -> None:
        # Dealing each class out in turn keeps it in every fold, however the set is ordered.
        self._fold = np.argsort(np.argsort(labels, kind="stable")) % FOLDS
        others = (self._fold != fold for fold in range(FOLDS))
        self._scorers = [detector.fit(outputs.take(rows), labels[rows]) for rows in others]

    def __call__(self, outputs: Outputs, ids: np.ndarray | None) -> np.ndarray:
        """Rows without `ids` are no examples of the clean set, and are dealt out evenly."""
        scores = np.empty(len(outputs.logits))
        folds = np.arange(len(scores)) % FOLDS if ids is None else self._fold[ids]
        for fold in np.unique(folds):
            scores[folds == fold] = self._scorers[fold](outputs.take(folds == fold))
        return scores
