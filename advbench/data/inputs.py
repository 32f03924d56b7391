"""Examples as the engine needs them: in blocks, as float32, inside the box."""

import math
from typing import Any

import numpy as np

from advbench.data.rows import Rows, read_rows
from advbench.errors import InputError

MOST_FEATURES = 2**24
_BLOCK_VALUES, _BLOCK_EXAMPLES = 2**23, 1024


class Inputs:
    """`lower` and `upper` are numbers, or hold one number per feature.

    With `channels_first`, images are stored that way, and are read channels-last.
    """

    def __init__(
        self, x: Any, lower: Any, upper: Any, name: str = "x", channels_first: bool = False
    ) -> None:
        self.source, self._name, self.channels_first = x, name, channels_first
        self._lower, self._upper = np.asarray(lower, np.float32), np.asarray(upper, np.float32)
        self.shape = example_shape(x, name)
        if channels_first:
            self.shape = (*self.shape[1:], self.shape[0])
        self.feature_names: tuple[str, ...] | None = getattr(x, "feature_names", None)

    def __len__(self) -> int:
        return len(self.source)

    def within(self, lower: Any, upper: Any) -> "Inputs":
        return Inputs(self.source, lower, upper, self._name, self.channels_first)

    def blocks(self) -> list[np.ndarray]:
        """The ids in each block. They depend on the size and the shape of the set alone."""
        size = min(max(_BLOCK_VALUES // math.prod(self.shape), 16), _BLOCK_EXAMPLES)
        return np.array_split(np.arange(len(self)), math.ceil(len(self) / size))

    def sample(self) -> np.ndarray:
        """One block's worth of ids, spread evenly, since sets are often sorted by class."""
        return evenly(len(self), len(self.blocks()[0]))

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's least and greatest value. A table's are those before any subset."""
        whole = self
        if hasattr(self.source, "whole"):
            whole = Inputs(self.source.whole(), self._lower, self._upper, self._name)
        least, most = np.full(self.shape, np.inf), np.full(self.shape, -np.inf)
        for ids in whole.blocks():
            x = whole._floats(ids)
            least, most = np.minimum(least, x.min(axis=0)), np.maximum(most, x.max(axis=0))
        return least, most

    def read(self, ids: np.ndarray) -> np.ndarray:
        x, lower, upper = self._floats(ids), self._lower, self._upper
        slack = 1e-5 * (upper - lower)
        least, most = x.min(axis=0), x.max(axis=0)
        outside = (least < lower - slack) | (most > upper + slack)
        if outside.any():
            raise self._out_of_range(least, most, int(outside.argmax()))
        return np.clip(x, lower, upper, out=x)

    def _floats(self, ids: np.ndarray) -> np.ndarray:
        raw = read_rows(self.source, ids)
        if not np.can_cast(raw.dtype, np.float64, "same_kind"):
            raise InputError(f"{self._name} holds {raw.dtype} values. Give real numbers.")
        x = (np.moveaxis(raw, 1, -1) if self.channels_first else raw).astype(np.float32, order="C")
        if raw.dtype == np.uint8 and self.holds_pixels:
            if raw.max() == 1 and np.array_equal(ids, self.sample()):
                raise InputError(
                    f"{self._name} is uint8, which is read as 0 to 255, but holds only 0 and 1. "
                    "Convert it to float32 in [0, 1]."
                )
            return np.divide(x, np.float32(255), out=x)
        if not np.isfinite(x).all():
            row = ids[np.argwhere(~np.isfinite(x))[0, 0]]
            raise InputError(
                f"Example {row} of {self._name} holds NaN or infinity. Fill or drop it."
            )
        return x

    @property
    def holds_pixels(self) -> bool:
        lower, upper = (bound[np.isfinite(bound)] for bound in (self._lower, self._upper))
        return bool(lower.size and lower.min() == 0 and upper.max() == 1)

    def _out_of_range(self, least: Any, most: Any, feature: int) -> InputError:
        lower, upper = (
            np.broadcast_to(bound, self.shape).flat[feature] for bound in (self._lower, self._upper)
        )
        if self.feature_names or self._lower.ndim:
            name = repr(self.feature_names[feature]) if self.feature_names else feature
            subject, least, most = f"The feature {name}", least.flat[feature], most.flat[feature]
            remedy = "For the range that each feature has in the data, use the bounds min and max"
        else:
            subject, least, most = self._name, least.min(), most.max()
            remedy = "If it is normalised, undo that: mean and std belong inside the model"
            if least >= 0 and 2 < most <= 255:
                remedy = "If these are pixels, divide by 255 or pass them as uint8"
        return InputError(
            f"{subject} runs from {least:.6g} to {most:.6g}, outside the bounds "
            f"[{lower:g}, {upper:g}]. {remedy}. Otherwise, set the bounds."
        )


def evenly(total: int, most: int) -> np.ndarray:
    """Up to `most` of the ids below `total`, at even steps."""
    count = min(most, total)
    return np.arange(count) * total // max(count, 1)


def example_shape(x: Any, name: str) -> tuple[int, ...]:
    if len(x.shape) < 2 or 0 in x.shape:
        raise InputError(
            f"{name} has shape {tuple(x.shape)}. It needs one row per example, at least "
            "one of them, as in [examples, height, width, channels] or [examples, features]."
        )
    shape = tuple(x.shape[1:])
    if math.prod(shape) > MOST_FEATURES:
        raise InputError(f"One example may hold {MOST_FEATURES:,} values; {shape} is more.")
    return shape


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4


def as_array(values: Any, name: str) -> Any:
    """Arrays, tensors and rows stay as they are."""
    if hasattr(values, "dtype") or isinstance(values, Rows):
        return values
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in shape. Give them all one shape.") from None
