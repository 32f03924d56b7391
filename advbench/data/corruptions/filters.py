"""Linear maps of image planes, `[examples, channels, height, width]`.

A map along one axis is a matrix, found by running SciPy's or Pillow's own filter on the identity.
Products with small matrices are faster than those filters, and there is nothing to compile.
"""

import math
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from advbench.data.corruptions.pixels import from_unit, to_unit


def on_planes(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Makes a corruption of `function(planes, keys, *constants)`, whose planes lie in [0, 1]."""

    @wraps(function)
    def corruption(images: np.ndarray, *arguments: Any) -> np.ndarray:
        planes = to_unit(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
        made = from_unit(function(planes, *arguments), images.dtype)
        return np.stack(list(made.swapaxes(0, 1)), axis=-1)

    return corruption


def separably(x: np.ndarray, matrix: Callable[..., np.ndarray], *settings: Any) -> np.ndarray:
    """Applies `matrix(side, *settings)` down the columns and along the rows."""
    height, width = x.shape[-2:]
    return _cached(matrix, height, *settings).T @ x @ _cached(matrix, width, *settings)


@lru_cache(64)
def _cached(matrix: Callable[..., np.ndarray], side: int, *settings: Any) -> np.ndarray:
    made = matrix(side, *settings)
    # Weights that vanish would give subnormal products, which are many times slower.
    return np.ascontiguousarray(np.where(np.abs(made) < 1e-9, 0, made).T, np.float32)


def gaussian(side: int, sigma: float, mode: str, truncate: float) -> np.ndarray:
    return ndimage.gaussian_filter(np.eye(side), (sigma, 0), mode=mode, truncate=truncate)


def zoom(side: int, factor: float) -> np.ndarray:
    """Enlarges the centre bilinearly, and keeps the size."""
    kept = math.ceil(side / factor)
    centre = np.eye(side)[(side - kept) // 2 :][:kept]
    larger = ndimage.zoom(centre, (factor, 1), order=1, mode="nearest")
    return larger[(len(larger) - side) // 2 :][:side]


def streaked(x: np.ndarray, degrees: np.ndarray, radius: int, sigma: float) -> np.ndarray:
    """ImageMagick's motion blur: half a Gaussian along a line, at each example's own angle."""
    steps = np.arange(min(2 * radius + 1, math.ceil(4.5 * sigma)))  # The rest weigh under 1e-5.
    weights = np.exp(-0.5 * (steps / sigma) ** 2, dtype=np.float32)
    reach, angles = len(steps) - 1, np.deg2rad(degrees)
    down, right = (
        np.ceil(np.outer(steps, part(angles)) - 0.5).astype(int) + reach
        for part in (np.sin, np.cos)
    )
    padded = np.pad(x, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "edge")
    shifted, examples = sliding_window_view(padded, x.shape[2:], (2, 3)), np.arange(len(x))
    total = np.zeros_like(x)
    for weight, top, left in zip(weights / weights.sum(), down, right, strict=True):
        part = shifted[examples, :, top, left]
        part *= weight
        total += part
    return total
