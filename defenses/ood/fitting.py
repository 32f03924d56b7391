"""The clean outputs that detectors are fitted on, and the statistics that they share."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from advbench.data.inputs import evenly
from advbench.engine import Outputs

MOST_FEATURES = 8192
FLOOR = 1e-6  # no direction counts as having less of the mean variance
_LOWEST_LOGIT = -1e6  # A masked class has −∞.


class Moments(NamedTuple):
    """Of the features. Covariances are divided by the number of examples."""

    means: np.ndarray  # [classes that occur, features]
    centre: np.ndarray
    within: np.ndarray  # the classes' pooled covariance
    total: np.ndarray


class Fitting:
    """Yields outputs and their labels, block by block. `read` gives them afresh on each call."""

    def __init__(
        self,
        read: Callable[[], Iterable[tuple[Outputs, np.ndarray]]],
        members: int = 1,
        most_kept: int = 200_000,
    ) -> None:
        self._read, self._most_kept = read, most_kept
        self.members = members  # of an ensemble, whose features are their log-probabilities
        self.labels = np.concatenate([labels for _, labels in read()])
        first = next(iter(read()))[0]
        self.has_features = not _stand_in(first, members) and members == 1
        self.classes, self.width = (one.shape[1] for one in readable(first, members))

    @staticmethod
    def of(outputs: Outputs, labels: np.ndarray) -> "Fitting":
        parts = np.array_split(np.arange(len(labels)), len(labels) // 4096 + 1)
        return Fitting(lambda: ((outputs.take(rows), labels[rows]) for rows in parts))

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[Outputs, np.ndarray]]:
        return ((readable(outputs, self.members), labels) for outputs, labels in self._read())

    def only(self, kept: np.ndarray, most_kept: int | None = None) -> "Fitting":
        """The examples that are marked."""

        def read() -> Iterator[tuple[Outputs, np.ndarray]]:
            start = 0
            for outputs, labels in self._read():
                rows = kept[start : (start := start + len(labels))]
                yield outputs.take(rows), labels[rows]

        return Fitting(read, self.members, most_kept or self._most_kept)

    def spread(self, most: int) -> np.ndarray:
        """Marks up to that many examples, evenly."""
        return np.isin(np.arange(len(self)), evenly(len(self), most))

    def sample(self) -> "Fitting":
        """As many examples as a detector may keep in memory."""
        return self.only(self.spread(self._most_kept))

    def too_few(self, least: int) -> str | None:
        if len(self) >= least:
            return None
        return f"needs {least:,} examples to fit on, but has {len(self):,}. Give more fit_data"

    def no_covariance(self, least: int) -> str | None:
        if self.width > MOST_FEATURES:
            return f"takes up to {MOST_FEATURES:,} features, not {self.width:,}. Leave it out"
        return self.too_few(least)

    @cached_property
    def moments(self) -> Moments:
        classes, counts = np.unique(self.labels, return_counts=True)
        means, within = np.zeros((len(classes), self.width)), np.zeros((self.width,) * 2)
        for outputs, labels in self:
            for label in np.unique(labels):
                means[classes.searchsorted(label)] += outputs.features[labels == label].sum(axis=0)
        means /= counts[:, None]
        for outputs, labels in self:
            residuals = outputs.features - means[classes.searchsorted(labels)]
            within += residuals.T @ residuals
        centre = counts @ means / len(self)
        between = (means - centre).T * counts @ (means - centre)
        return Moments(means, centre, within / len(self), (within + between) / len(self))

    @cached_property
    def whiten_within(self) -> np.ndarray:
        return self._whitening(self.moments.within)

    @cached_property
    def whiten_total(self) -> np.ndarray:
        return self._whitening(self.moments.total)

    def _whitening(self, covariance: np.ndarray) -> np.ndarray:
        """The floor keeps it finite with a constant feature, or fewer examples than features."""
        variances, directions = np.linalg.eigh(covariance)
        least = FLOOR * (self.moments.total.diagonal().mean() or 1)
        return directions / np.sqrt(np.maximum(variances, least))


def readable(outputs: Outputs, members: int = 1) -> Any:
    """Outputs as detectors get them: finite logits, features in any case, and NumPy's in double."""
    logits = outputs.logits.clip(_LOWEST_LOGIT)
    both = logits, logits if _stand_in(outputs, members) else outputs.features
    return Outputs(*(one.astype(float) if isinstance(one, np.ndarray) else one for one in both))


def _stand_in(outputs: Outputs, members: int) -> bool:
    return outputs.features is None or (members == 1 and outputs.features.shape[1] > MOST_FEATURES)
