"""scikit-learn classifiers and pipelines."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from advbench.data.tables import Table
from advbench.errors import InputError
from advbench.models.host import SEARCH_LEAD, Host, led_by

_WRAPPERS = ("selection", "multiclass", "frozen", "semi_supervised", "voting", "stacking")


@dataclass(frozen=True)
class Scikit(Host):
    """The estimator is the model's `params`. Its `predict` has the last word."""

    method: str  # predict_proba, decision_function or predict
    own_rule: bool  # `predict` may not pick the class of the highest score
    categories: tuple[tuple[str, ...] | None, ...] = ()  # of each column, if some hold text

    def __call__(self, estimator: Any, x: np.ndarray, lead: float = 0) -> np.ndarray:
        table = self._table(estimator, x.reshape(len(x), -1).astype(float))
        if self.method == "predict":
            return _predicted(estimator, table)
        scores = np.asarray(getattr(estimator, self.method)(table)).reshape(len(x), -1)
        if not self.own_rule:
            return scores
        return led_by(scores, _predicted(estimator, table), self.method == "predict_proba", lead)

    def search(self, estimator: Any, x: np.ndarray) -> np.ndarray:
        return self(estimator, x, SEARCH_LEAD)

    def decoding(self, table: Table) -> Host:
        return replace(self, categories=tuple(column.categories for column in table.columns))

    def _table(self, estimator: Any, x: np.ndarray) -> Any:
        names = getattr(estimator, "feature_names_in_", None)
        if names is None or len(names) != x.shape[1]:
            return x
        import pandas

        frame = pandas.DataFrame(x, columns=names, copy=False)
        for name, codes, categories in zip(names, x.T, self.categories, strict=False):
            if categories is not None:
                frame[name] = np.array(categories, object)[codes.astype(int)]
        return frame


def _predicted(estimator: Any, table: Any) -> np.ndarray:
    order = np.argsort(estimator.classes_)
    return order[np.searchsorted(estimator.classes_, estimator.predict(table), sorter=order)]


def choose_host(estimator: Any, labels_only: bool) -> Scikit:
    classes = getattr(estimator, "classes_", None)
    if not (
        hasattr(estimator, "predict") and isinstance(classes, np.ndarray) and classes.ndim == 1
    ):
        raise InputError(
            f"This {type(estimator).__name__} is not a fitted classifier with one output. Fit it "
            "first, or wrap its predictions with from_function."
        )
    last = estimator
    while hasattr(last, "steps") or hasattr(last, "best_estimator_"):
        last = last.steps[-1][1] if hasattr(last, "steps") else last.best_estimator_
    home = type(last).__module__
    # libsvm votes, and fits its probabilities apart; a wrapper or a foreign class may do anything.
    tied = len(classes) > 2 and not getattr(last, "break_ties", True)
    votes = hasattr(last, "break_ties") and (tied or hasattr(last, "predict_proba"))
    own_rule = votes or not home.startswith("sklearn.") or any(part in home for part in _WRAPPERS)
    by_pairs = getattr(last, "decision_function_shape", None) == "ovo" and len(classes) > 2
    methods = [] if labels_only else ["predict_proba", "decision_function"][: 2 - by_pairs]
    return Scikit(next((name for name in methods if hasattr(estimator, name)), "predict"), own_rule)
