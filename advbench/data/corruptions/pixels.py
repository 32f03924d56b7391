"""Between the pixels that are stored and the floats in [0, 1] that corruptions work on."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np


def to_unit(images: Any) -> Any:
    """NumPy or JAX pixels as float32 in [0, 1]."""
    return images * np.float32(1 / 255) if images.dtype == np.uint8 else images


def from_unit(x: Any, dtype: Any) -> Any:
    """Clips to [0, 1], and for uint8 scales and rounds."""
    x = x.clip(0, 1)
    if dtype == np.uint8:
        x *= 255
        x += 0.5
    return x.astype(dtype)


def converted(images: Any, dtype: Any) -> Any:
    return images if images.dtype == dtype else from_unit(to_unit(images), dtype)


def on_planes(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Makes a corruption of a function of planes in [0, 1], `[examples, channels, height, width]`.

    NumPy is fast along the last axis, and three channels are too few for that.
    """

    @wraps(function)
    def corruption(images: np.ndarray, *arguments: Any) -> np.ndarray:
        planes = to_unit(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
        return interleaved(from_unit(function(planes, *arguments), images.dtype))

    return corruption


def interleaved(planes: np.ndarray) -> np.ndarray:
    return np.stack(list(planes.swapaxes(0, 1)), axis=-1)  # Faster than copying a transpose.
