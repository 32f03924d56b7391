"""What a detector is, and how one is fitted without a data set of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from advbench.engine import Outputs

Scorer = Callable[[Outputs], np.ndarray]
Batches = Callable[[], Iterator[tuple[Outputs, np.ndarray]]]  # outputs and labels, afresh each call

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

    def fit(self, batches: Batches) -> Scorer:
        """Returns the function that gives one score per row of a model's outputs."""
        raise NotImplementedError


class CrossFitted:
    """Scores example `id`, clean or attacked, with a detector that was fitted without it."""

    def __init__(self, detector: Detector, batches: Batches, labels: np.ndarray) -> None:
        # Dealing each class out in turn keeps it in every fold, however the set is ordered.
        self._fold = np.argsort(np.argsort(labels, kind="stable")) % FOLDS

        def without(fold: int) -> Iterator[tuple[Outputs, np.ndarray]]:
            start = 0
            for outputs, labels in batches():
                kept = self._fold[start : (start := start + len(labels))] != fold
                yield outputs.take(kept), labels[kept]

        self._scorers = [detector.fit(partial(without, fold)) for fold in range(FOLDS)]

    def __call__(self, outputs: Outputs, ids: np.ndarray | None) -> np.ndarray:
        """Rows without `ids` are no examples of the clean set, and are dealt out evenly."""
        scores = np.empty(len(outputs.logits))
        folds = np.arange(len(scores)) % FOLDS if ids is None else self._fold[ids]
        for fold in np.unique(folds):
            scores[folds == fold] = self._scorers[fold](outputs.take(folds == fold))
        return scores
