"""Changes of tone and of resolution."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from advbench.data.corruptions.filters import on_planes, separably
from advbench.data.corruptions.pixels import per_image


@per_image
def brightness(x: Array, key: Array, added: Array) -> Array:
    """Adds to the value in HSV. At a fixed hue and saturation, that scales all channels alike."""
    value = x.max(axis=-1, keepdims=True)
    return jnp.where(value > 0, x / value, 1) * jnp.minimum(value + added, 1)


@per_image
def contrast(x: Array, key: Array, factor: Array) -> Array:
    mean = x.mean(axis=(0, 1))
    return mean + factor * (x - mean)


@on_planes
def pixelate(x: np.ndarray, keys: Array, scale: float) -> np.ndarray:
    """Shrinks with a box filter, and enlarges again."""
    return separably(x, _coarse, scale)


def _coarse(side: int, scale: float) -> np.ndarray:
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    small = identity.resize((side, max(int(side * scale), 1)), Image.Resampling.BOX)
    return np.asarray(small.resize((side, side), Image.Resampling.BOX))
