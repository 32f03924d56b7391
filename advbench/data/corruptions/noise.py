"""Noise that is drawn anew for each pixel and channel."""

import jax.numpy as jnp
from jax import Array, lax, random

from advbench.data.corruptions.pixels import per_image

_EXACT_COUNTS = 10


@per_image
def gaussian_noise(x: Array, key: Array, sigma: Array) -> Array:
    return x.ravel() + sigma * random.normal(key, (x.size,), x.dtype)


@per_image
def shot_noise(x: Array, key: Array, photons: Array) -> Array:
    """Poisson(photons · x) / photons."""
    level = random.uniform(key, (x.size,), x.dtype, minval=2**-24)
    return _poisson_quantile(level, photons * x.ravel()) / photons


@per_image
def impulse_noise(x: Array, key: Array, share: Array) -> Array:
    """A `share` of the values become 0 or 1."""
    level = random.uniform(key, (x.size,), x.dtype)
    return jnp.where(level < share, level < share / 2, x.ravel())


def _poisson_quantile(level: Array, mean: Array) -> Array:
    """Small counts by summing the distribution, and others by its Cornish–Fisher expansion.

    Unlike rejection sampling, this is one pass without branches.
    """
    mass = jnp.exp(-mean)
    left, count = level - mass, jnp.zeros_like(mean)
    for k in range(1, _EXACT_COUNTS + 1):
        count += left > 0
        mass *= mean * (1 / k)
        left -= mass
    z, root = 2**0.5 * lax.erf_inv(2 * level - 1), jnp.sqrt(mean)
    large = jnp.floor(mean + root * z + (2 + z**2) / 6 - z * (2 + z**2) / (72 * root))
    return jnp.where(count < _EXACT_COUNTS, count, jnp.maximum(large, _EXACT_COUNTS))
