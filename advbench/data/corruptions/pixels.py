"""What the corruptions share: pixels as floats in [0, 1] and back, compilation, random draws."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import numpy as np
from jax import Array


def to_unit(images: Any) -> Any:
    return images * np.float32(1 / 255) if images.dtype == np.uint8 else images


def from_unit(x: Any, dtype: Any) -> Any:
    x = x.clip(0, 1)
    return (x * 255 + 0.5 if dtype == np.uint8 else x).astype(dtype)


def per_image(function: Callable[..., Array]) -> Callable[..., np.ndarray]:
    """Compiles `function(x, key, *constants)`, of one image in [0, 1], as a corruption."""

    @partial(jax.jit, static_argnums=0)
    def batched(shape: tuple[int, ...], flat: Array, keys: Array, constants: Array) -> Array:
        def one(values: Array, key: Array) -> Array:
            return function(to_unit(values).reshape(shape), key, *constants).ravel()

        return from_unit(jax.vmap(one)(flat, keys), flat.dtype)

    @wraps(function)
    def corruption(images: np.ndarray, keys: Array, *constants: float) -> np.ndarray:
        # XLA vectorises along the last axis, and three channels are too few for that.
        flat = images.reshape(len(images), -1)
        made = batched(images.shape[1:], flat, keys, np.array(constants, np.float32))
        return np.asarray(made).reshape(images.shape)

    return corruption


def draws(sample: Callable[..., Array], keys: Array, count: int) -> np.ndarray:
    """`[examples, count]` from a sampler of `jax.random`."""
    return np.asarray(_draws(sample, keys, count))


@partial(jax.jit, static_argnums=(0, 2))
def _draws(sample: Callable[..., Array], keys: Array, count: int) -> Array:
    return jax.vmap(lambda key: sample(key, (count,), np.float32))(keys)
