"""Changes of tone and of resolution."""

import numpy as np
from PIL import Image

from advbench.data.corruptions.draws import Draws
from advbench.data.corruptions.filters import separably
from advbench.data.corruptions.pixels import on_planes


@on_planes
def brightness(x: np.ndarray, draws: Draws, added: float) -> np.ndarray:
    """Adds to the value in HSV. At a fixed hue and saturation, that scales all channels alike."""
    x = x + 1e-12  # So black turns grey.
    value = x.max(axis=1, keepdims=True)
    x *= (value + added).clip(0, 1) / value
    return x


@on_planes
def contrast(x: np.ndarray, draws: Draws, factor: float) -> np.ndarray:
    """Scales each channel about its mean."""
    faded = factor * x
    faded += (1 - factor) * x.mean(axis=(2, 3), keepdims=True)
    return faded


@on_planes
def pixelate(x: np.ndarray, draws: Draws, scale: float) -> np.ndarray:
    """Shrinks with a box filter, and enlarges again."""
    return separably(x, _coarse, scale)


def _coarse(side: int, scale: float) -> np.ndarray:
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    small = identity.resize((side, max(int(side * scale), 1)), Image.Resampling.BOX)
    return np.asarray(small.resize((side, side), Image.Resampling.BOX))
