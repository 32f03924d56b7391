"""Random resizing and padding (Xie et al. 2018)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.attacks.base import require_between
from advbench.defenses.wrappers.base import Wrapper


@dataclass(frozen=True)
class Resize(Wrapper):
    """Shrinks by a random factor down to `least`, and pads with black at a random place.

    The paper enlarges. Here the model gets the size that it was built for.
    """

    name = "resize"
    random = True

    least: float = 0.85

    def __post_init__(self) -> None:
        require_between("least", self.least, 0, 1)

    def __call__(self, x: Array, key: Any) -> Array:
        draws = jax.random.uniform(key, (3,))
        scale = self.least + (1 - self.least) * draws[0]
        corner = draws[1:] * (1 - scale) * np.array(x.shape[:2], np.float32)
        return jax.image.scale_and_translate(
            x, x.shape, (0, 1), jnp.full(2, scale), corner, "linear"
        )
