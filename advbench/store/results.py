"""A run's results. Every figure derives from one table, with a row per example and attack."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from advbench import metrics
from advbench.errors import InputError, unknown

Table = dict[str, np.ndarray]
OOD = "ood_"  # prefix of the columns that hold a detector's scores


class Calibration(NamedTuple):
    ece: float
    nll: float
    confidence: float  # mean probability of the predicted class
    reliability: metrics.Reliability


class Detection(NamedTuple):
    """A detector's scores on a set, judged against the clean set. The set is the positive class."""

    scores: np.ndarray
    auroc: float
    fpr: float  # the share of clean examples flagged when 95% of this set is

    @staticmethod
    def against(clean: np.ndarray, scores: np.ndarray) -> "Detection":
        return Detection(scores, metrics.auroc(clean, scores), metrics.fpr_at_tpr(clean, scores))


class _Verdict:
    robust: np.ndarray
    broken: np.ndarray
    undecided: np.ndarray
    attacked: np.ndarray

    @property
    def smallest_break(self) -> np.ndarray | None:
        """Per example, if an attack sought it: 0 if misclassified, and ∞ if none was found."""
        raise NotImplementedError

    def curve(self, radii: Any) -> np.ndarray:
        """Robust accuracy at each of these radii. Past the threat's, it is less well searched."""
        if (smallest := self.smallest_break) is None:
            raise InputError("No attack here sought smallest breaks. Run the attack curve or fmn.")
        smallest = np.sort(np.where(self.undecided, 0, smallest))
        return 1 - smallest.searchsorted(radii, "right") / len(smallest)

    @property
    def robust_accuracy(self) -> float:
        """The share of all examples that are classified correctly and withstood the attack."""
        return float(self.robust.mean())

    @property
    def robust_interval(self) -> tuple[float, float]:
        """The 95% interval for sampling error."""
        return metrics.wilson_interval(int(self.robust.sum()), len(self.robust))

    @property
    def success_rate(self) -> float | None:
        """The share of attacked (correctly classified) examples that broke, if any were."""
        return float(self.broken[self.attacked].mean()) if self.attacked.any() else None


@dataclass(eq=False, repr=False)
class Result(_Verdict):
    """One set: the clean one, or what one attack made of it."""

    name: str
    table: Table
    adversarial: Any = None  # float32, shaped like x
    settings: dict[str, Any] = field(default_factory=dict)
    needs: str | None = None
    seconds: float = 0.0
    forward_passes: int = 0
    backward_passes: int = 0
    notes: list[str] = field(default_factory=list)
    baseline: "Result | None" = None  # the clean set
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # such as the trained patches

    def __post_init__(self) -> None:
        self.robust, self.broken, self.attacked, self.undecided = (
            self.table[column] for column in ("robust", "broken", "attacked", "undecided")
        )
        self.correct = self.table["predicted"] == self.table["label"]

    def __repr__(self) -> str:
        return f"<{self.name}: robust accuracy {self.robust_accuracy:.2%}>"

    @property
    def accuracy(self) -> float:
        """The accuracy on this set. Under a targeted attack it can be below `robust_accuracy`."""
        return float(self.correct.mean())

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        return metrics.wilson_interval(int(self.correct.sum()), len(self.correct))

    @property
    def clean_accuracy(self) -> float:
        return (self.baseline or self).accuracy

    @property
    def median_distance(self) -> float | None:
        """Over the broken examples, in the threat's norm."""
        return float(np.median(self.table["distance"][self.broken])) if self.broken.any() else None

    @property
    def smallest_break(self) -> np.ndarray | None:
        sizes = self.table.get("smallest_break")
        return None if sizes is None or np.isnan(sizes).all() else sizes

    @property
    def mean_queries(self) -> float | None:
        """Points evaluated per attacked example."""
        return float(self.table["queries"][self.attacked].mean()) if self.attacked.any() else None

    @cached_property
    def calibration(self) -> Calibration | None:
        """None after `verdict_only`."""
        if "nll" not in self.table:
            return None
        confidence = self.table["confidence"]
        bins = metrics.reliability(confidence, self.correct)
        return Calibration(
            bins.ece, float(self.table["nll"].mean()), float(confidence.mean()), bins
        )

    @cached_property
    def ood(self) -> dict[str, Detection]:
        """By detector. It is empty after `verdict_only`."""
        return detections((self.baseline or self).table, self.table)


@dataclass(eq=False, repr=False)
class Run(_Verdict):
    """An evaluation. An example is robust only if it withstood every attack."""

    clean: Result
    attacks: dict[str, Result]
    adversarial: Any  # the worst case for each example
    setup: dict[str, Any]  # what is needed to repeat the run
    notes: list[str]
    outlier_scores: dict[str, Table]
    originals: dict[int, np.ndarray]  # of the examples that the report shows
    exports: dict[str, dict[str, Any]] = field(default_factory=dict)  # by format

    def __post_init__(self) -> None:
        results = self.attacks.values()
        self.robust = np.all([result.robust for result in results], axis=0)
        self.broken = np.any([result.broken for result in results], axis=0)
        self.attacked = np.any([result.attacked for result in results], axis=0)
        self.undecided = np.any([result.undecided for result in results], axis=0) & ~self.broken
        self.clean_accuracy = self.clean.accuracy
        self.forward_passes = sum(result.forward_passes for result in (self.clean, *results))
        self.backward_passes = sum(result.backward_passes for result in results)
        self.seconds = sum(result.seconds for result in (self.clean, *results))

    def __getitem__(self, attack: str) -> Result:
        if attack not in self.attacks:
            raise KeyError(str(unknown("attack", attack, self.attacks)))
        return self.attacks[attack]

    def __iter__(self) -> Iterator[str]:
        return iter(self.attacks)

    def __repr__(self) -> str:
        return (
            f"<Run on {len(self.robust)} examples at {self.setup['threat']}: clean accuracy "
            f"{self.clean_accuracy:.2%}, robust accuracy {self.robust_accuracy:.2%}>"
        )

    @property
    def smallest_break(self) -> np.ndarray | None:
        results = self.attacks.values()
        sought = [one.smallest_break for one in results if one.smallest_break is not None]
        others = [np.where(one.broken, one.table["distance"], np.inf) for one in results]
        return np.min(sought + others, axis=0) if sought else None

    @cached_property
    def outliers(self) -> dict[str, dict[str, Detection]]:
        """By outlier set, then by detector."""
        return {
            name: detections(self.clean.table, table) for name, table in self.outlier_scores.items()
        }


def concatenated(tables: list[Table]) -> Table:
    return {column: np.concatenate([table[column] for table in tables]) for column in tables[0]}


def detections(clean: Table, table: Table) -> dict[str, Detection]:
    return {
        column.removeprefix(OOD): Detection.against(clean[column], scores)
        for column, scores in table.items()
        if column.startswith(OOD)
    }
