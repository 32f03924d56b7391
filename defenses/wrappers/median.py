"""A median filter (Xu, Evans and Qi 2018)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.defenses.wrappers.base import Wrapper, constant, sloped_like
from advbench.errors import InputError

_NEAR = 0.04  # how close to the median a value must be to share in the gradient


@dataclass(frozen=True)
class Median(Wrapper):
    """Edges are mirrored. Every value near the median gets a gradient, not the median alone."""

    name = "median"

    size: int = 3

    def __post_init__(self) -> None:
        if self.size not in (3, 5):
            raise InputError(f"The median's size is 3 or 5, not {self.size!r}.")

    def __call__(self, x: Array, key: Any) -> Array:
        padded = jnp.pad(x, [(self.size // 2,) * 2] * 2 + [(0, 0)], "symmetric")
        windows = [
            padded[i : i + x.shape[0], j : j + x.shape[1]]
            for i, j in np.ndindex(self.size, self.size)
        ]
        values = [constant(one) for one in windows]
        # On the CPU, these comparisons are many times faster than a sort.
        ranked = list(values)
        for _ in range(len(values) // 2 + 1):
            for k in range(len(ranked) - 1):
                ranked[k : k + 2] = jnp.minimum(*ranked[k : k + 2]), jnp.maximum(*ranked[k : k + 2])
            median = ranked.pop()
        weights = [1 / (_NEAR + jnp.abs(one - median)) ** 2 for one in values]
        mean = sum(weight * one for weight, one in zip(weights, windows, strict=True)) / sum(
            weights
        )
        return sloped_like(median, mean)
