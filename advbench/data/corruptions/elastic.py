"""A random affine map, followed by a smooth random displacement."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.data.corruptions import filters
from advbench.data.corruptions.draws import Draws
from advbench.data.corruptions.filters import separably
from advbench.data.corruptions.pixels import on_planes


@on_planes
def elastic_transform(
    x: np.ndarray, draws: Draws, strength: float, sigma: float, jitter: float
) -> np.ndarray:
    """The three constants are shares of the shorter side."""
    count, _, height, width = x.shape
    side, grid = min(height, width), np.indices((height, width), np.float32)
    noise = 2 * draws.uniform(6 + grid.size) - 1
    affine = _affine(height, width, side * jitter * noise[:, :6].reshape(count, 3, 2))
    homogeneous = np.stack([*grid, np.ones_like(grid[0])]).reshape(3, -1)
    x = _sampled(x, (affine @ homogeneous).reshape(count, *grid.shape), False)
    field = noise[:, 6:].reshape(count, *grid.shape)
    field = separably(field, filters.gaussian, side * sigma, "reflect", 3)
    return np.asarray(_sampled(x, grid + side * strength * field, True))


def _affine(height: int, width: int, moves: np.ndarray) -> np.ndarray:
    """`[examples, 2, 3]`: the maps that take three moved corners of a central square back."""
    half = max(min(height, width) // 3, 1)
    corners = np.array([height // 2, width // 2]) + half * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = np.dstack([corners + moves, np.ones(moves.shape[:2])])
    return np.linalg.solve(moved, corners).swapaxes(1, 2).astype(np.float32)


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, None))
def _sampled(x: Array, places: Array, repeat_edge: Array) -> Array:
    """Bilinear. Beyond the border, mirrors about the last pixel's centre or its outer edge."""
    channels, height, width = x.shape
    pixels = x.reshape(channels, -1)

    def neighbours(place: Array, side: int) -> tuple[Array, Array, Array]:
        margin = 0.5 * repeat_edge
        period = 2 * jnp.maximum(side - 1 + 2 * margin, 1)
        place = place.ravel() + margin
        place = jnp.abs(place - period * jnp.floor(place / period + 0.5))
        place = (place - margin).clip(0, side - 1)
        first = place.astype(np.int32)
        return first, jnp.minimum(first + 1, side - 1), place - first

    top, bottom, down = neighbours(places[0], height)
    left, right, across = neighbours(places[1], width)

    def along(row: Array) -> Array:
        one, other = (pixels.take(row * width + at, axis=1, mode="clip") for at in (left, right))
        return one + across * (other - one)

    return ((1 - down) * along(top) + down * along(bottom)).reshape(x.shape)
