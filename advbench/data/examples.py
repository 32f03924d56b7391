"""Examples as users bring them, and as the engine needs them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from advbench.errors import InputError, require_count

MOST_FEATURES = 2**24
_BLOCK_VALUES, _BLOCK_EXAMPLES = 2**23, 1024


@dataclass(frozen=True)
class Data:
    """A named set of examples. It unpacks as `x, y`."""

    x: Any  # [examples, *shape]
    y: Any  # [examples], or None for a set without labels
    name: str = "data"
    class_names: tuple[str, ...] | None = None
    rows: np.ndarray | None = None  # where a subset's examples stand in the source

    @staticmethod
    def of(x: Any, y: Any) -> "Data":
        """From arrays, or from a loaded set, whose labels `y` replaces if it is given."""
        if not isinstance(x, Data):
            return Data(x, y, "arrays")
        return x if y is None else replace(x, y=y)

    def __iter__(self) -> Any:
        return iter((self.x, self.y))

    @property
    def classes(self) -> int:
        """How many outputs a network for this set needs."""
        return max(int(checked_labels(self.y, len(self.x)).max()) + 1, len(self.class_names or ()))

    def subset(self, limit: int, seed: int = 0) -> "Data":
        """A seeded sample of `limit` examples that keeps the classes' shares, and their order."""
        require_count("limit", limit)
        require_count("seed", seed, 0)
        if limit >= len(self.x):
            return self
        labels = np.zeros(len(self.x)) if self.y is None else checked_labels(self.y, len(self.x))
        generator = np.random.default_rng(seed)
        by_class = np.lexsort((generator.random(len(labels)), labels))
        evenly = (np.arange(limit) + generator.random()) * len(labels) / limit
        return self._take(np.sort(by_class[evenly.astype(int)]))

    def first(self, count: int) -> "Data":
        require_count("first", count)
        return self if count >= len(self.x) else self._take(np.arange(count))

    def _take(self, rows: np.ndarray) -> "Data":
        y = None if self.y is None else checked_labels(self.y, len(self.x))[rows]
        return replace(
            self, x=self.x[rows], y=y, rows=rows if self.rows is None else self.rows[rows]
        )


class Inputs:
    """Reads examples block by block, as float32 inside the box."""

    def __init__(self, x: Any, lower: float, upper: float, name: str = "x") -> None:
        self._x, self._name = x if hasattr(x, "dtype") else as_array(x, name), name
        self._lower, self._upper = lower, upper
        if len(self._x.shape) < 2 or 0 in self._x.shape:
            raise InputError(
                f"{name} has shape {tuple(self._x.shape)}. It needs one row per example, at least "
                "one of them, as in [examples, height, width, channels] or [examples, features]."
            )
        self.shape = tuple(self._x.shape[1:])
        if math.prod(self.shape) > MOST_FEATURES:
            raise InputError(
                f"One example may hold {MOST_FEATURES:,} values; {self.shape} is more."
            )

    def __len__(self) -> int:
        return self._x.shape[0]

    def blocks(self) -> list[np.ndarray]:
        """The ids in each block. They depend on the size and the shape of the set alone."""
        size = min(max(_BLOCK_VALUES // math.prod(self.shape), 16), _BLOCK_EXAMPLES)
        return np.array_split(np.arange(len(self)), math.ceil(len(self) / size))

    def read(self, ids: np.ndarray) -> np.ndarray:
        raw = np.asarray(self._x[ids])
        if not np.can_cast(raw.dtype, np.float64, "same_kind"):
            raise InputError(f"{self._name} holds {raw.dtype} values. Give real numbers.")
        x = raw.astype(np.float32)
        if raw.dtype == np.uint8 and (self._lower, self._upper) == (0, 1):
            if raw.max() == 1 and len(ids) == len(self.blocks()[0]) and ids[0] == 0:
                raise InputError(
                    f"{self._name} is uint8, which is read as 0 to 255, but holds only 0 and 1. "
                    "Convert it to float32 in [0, 1]."
                )
            return x / np.float32(255)
        if not np.isfinite(x).all():
            row = ids[np.argwhere(~np.isfinite(x))[0, 0]]
            raise InputError(
                f"Example {row} of {self._name} holds NaN or infinity. Fill or drop it."
            )
        slack = 1e-5 * (self._upper - self._lower)
        if x.min() < self._lower - slack or x.max() > self._upper + slack:
            raise self._out_of_range(x.min(), x.max())
        return np.clip(x, np.float32(self._lower), np.float32(self._upper), out=x)

    def _out_of_range(self, least: float, most: float) -> InputError:
        remedy = "If it is normalised, undo that: mean and std belong inside the model"
        if least >= 0 and 2 < most <= 255:
            remedy = "If these are pixels, divide by 255 or pass them as uint8"
        return InputError(
            f"{self._name} runs from {least:.6g} to {most:.6g}, outside the bounds "
            f"[{self._lower:g}, {self._upper:g}]. {remedy}. Otherwise, set the bounds."
        )


def as_array(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in shape. Give them all one shape.") from None


def checked_labels(y: Any, count: int, classes: int | None = None, name: str = "y") -> np.ndarray:
    """One class index per example."""
    if y is None:
        raise InputError(
            f"{name} is missing. Give one class index per example (in a file: labels or y)."
        )
    y = as_array(y, name)
    if y.shape not in ((count,), (count, 1)):
        hint = " For one-hot rows, take argmax(axis=1)." if y.ndim == 2 and len(y) == count else ""
        raise InputError(
            f"{name} has shape {y.shape}, for {count} examples. Give one class index each." + hint
        )
    y = y.reshape(count)
    if y.dtype.kind not in "biuf" or not (np.isfinite(y).all() and (y == np.floor(y)).all()):
        raise InputError(f"{name} must hold whole numbers: each class's index among the outputs.")
    highest = (classes or 2**20) - 1
    if y.min() < 0 or y.max() > highest:
        raise InputError(
            f"{name} runs from {y.min():.0f} to {y.max():.0f}, but the classes are 0 to {highest}. "
            "Give each class as its index among the model's outputs."
        )
    return y.astype(np.int64)
