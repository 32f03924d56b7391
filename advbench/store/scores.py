"""Calibration and detection figures, computed from the columns of a set's table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from advbench import metrics
from advbench.errors import unknown
from advbench.metrics.bins import sweep

Table = dict[str, np.ndarray]
# Prefixes of columns: a detector's scores, its flags, and figures after temperature scaling.
OOD, FLAGGED, TEMPERED = "ood_", "flagged_", "tempered_"

_TOP_LABEL = {
    "ece": lambda *columns: metrics.reliability(*columns).ece,
    "mce": lambda *columns: float(metrics.reliability(*columns).gaps.max()),
    "ece_sweep": lambda *columns: sweep(*columns).ece,
}
_BY_CLASS = {"classwise_ece": metrics.classwise_ece, "ace": metrics.ace, "tace": metrics.tace}
_MEANS = ("brier", "nll", "confidence")
MEASURES = (*_TOP_LABEL, *_BY_CLASS, *_MEANS)


class Calibration:
    """Each of `MEASURES` is an attribute. It is None if the table lacks what it needs."""

    def __init__(self, table: Table, tempered: bool = False) -> None:
        self._table, self._prefix = table, TEMPERED * tempered
        self._top = table[f"{self._prefix}confidence"], table["predicted"] == table["label"]
        self._intervals: dict[str, tuple[float, float] | None] = {}
        self.reliability = metrics.reliability(*self._top)
        self.temperature = float(table["temperature"].mean()) if tempered else 1.0

    def __getattr__(self, name: str) -> Any:
        if name not in MEASURES:
            raise AttributeError(name)
        measure, *columns = self._recipe(name)
        setattr(self, name, value := measure(*columns) if columns else None)
        return value

    def __repr__(self) -> str:
        return f"<Calibration: ECE {self.ece:.4f}, NLL {self.nll:.4g}>"

    def interval(self, name: str = "ece") -> tuple[float, float] | None:
        """The 95% bootstrap interval for sampling error."""
        if name not in MEASURES:
            raise unknown("measure", name, MEASURES)
        if name not in self._intervals:
            measure, *columns = self._recipe(name)
            self._intervals[name] = (
                metrics.bootstrap_interval(measure, *columns) if columns else None
            )
        return self._intervals[name]

    def _recipe(self, name: str) -> tuple[Any, ...]:
        """The measure and its columns."""
        table = self._table
        if name in _TOP_LABEL:
            return _TOP_LABEL[name], *self._top
        if name in _MEANS and self._prefix + name in table:
            return lambda column: float(column.mean()), table[self._prefix + name]
        if name in _MEANS or "logits" not in table:
            return (None,)
        logits = table["logits"] / (table["temperature"][:, None] if self._prefix else 1)
        return _BY_CLASS[name], np.exp(metrics.log_softmax(logits)), table["label"]


@dataclass(frozen=True, eq=False, repr=False)
class Detection:
    """A detector's scores on a set, judged against the clean set. The set is the positive class."""

    scores: np.ndarray
    clean: np.ndarray
    flagged: np.ndarray | None  # above the threshold; None if there was none to fit
    recall: float
    wrong: np.ndarray | None = None  # for a labelled set: where the prediction is wrong
    outcomes: tuple[np.ndarray, np.ndarray] | None = None  # where an attack succeeded, and failed

    def __repr__(self) -> str:
        return f"<Detection: AUROC {self.auroc:.4f}>"

    @cached_property
    def auroc(self) -> float:
        return metrics.auroc(self.clean, self.scores)

    @cached_property
    def aupr(self) -> float:
        return metrics.aupr(self.clean, self.scores)

    @property
    def fpr(self) -> float:
        """The share of clean examples flagged when `recall` of this set is."""
        return self.fpr_at(self.recall)

    def fpr_at(self, recall: float) -> float:
        return metrics.fpr_at_tpr(self.clean, self.scores, recall)

    @property
    def caught(self) -> float | None:
        """The share of the set that is flagged."""
        return None if self.flagged is None else float(self.flagged.mean())

    @property
    def unnoticed(self) -> float | None:
        """The share of all examples that end both wrong and unflagged."""
        if self.flagged is None or self.wrong is None:
            return None
        return float((self.wrong & ~self.flagged).mean())

    @cached_property
    def successful(self) -> "Detection | None":
        """The same for just the examples that the attack broke, if there are any."""
        return self.outcomes and self._part(self.outcomes[0])

    @cached_property
    def failed(self) -> "Detection | None":
        return self.outcomes and self._part(self.outcomes[1])

    def _part(self, rows: np.ndarray) -> "Detection | None":
        flagged = None if self.flagged is None else self.flagged[rows]
        return (
            Detection(self.scores[rows], self.clean, flagged, self.recall) if rows.any() else None
        )


def detections(clean: Table, table: Table, recall: float) -> dict[str, Detection]:
    """By detector."""
    wrong = outcomes = None
    if "label" in table:
        wrong = table["predicted"] != table["label"]
        outcomes = table["broken"], table["attacked"] & ~table["broken"]
    names = [column.removeprefix(OOD) for column in table if column.startswith(OOD)]
    return {
        name: Detection(
            table[OOD + name], clean[OOD + name], table.get(FLAGGED + name), recall, wrong, outcomes
        )
        for name in names
    }


def concatenated(tables: list[Table]) -> Table:
    return {column: np.concatenate([table[column] for table in tables]) for column in tables[0]}
