"""JPEG compression (Guo et al. 2018)."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from advbench.attacks.base import require_between
from advbench.data.corruptions.jpeg import compressed
from advbench.defenses.wrappers.base import Wrapper, constant, sloped_like
from advbench.errors import InputError, require_count


@dataclass(frozen=True)
class JPEG(Wrapper):
    """The forward pass is Pillow's codec. Its gradient is the identity's."""

    name = "jpeg"

    quality: int = 75

    def __post_init__(self) -> None:
        require_count("quality", self.quality)
        require_between("quality", self.quality, 0, 100)

    def __call__(self, x: Array, key: Any) -> Array:
        if x.shape[2] not in (1, 3):
            raise InputError(
                f"JPEG takes 1 or 3 channels, not {x.shape[2]}. Choose another defence."
            )

        def codec(images: Any) -> np.ndarray:
            batch = np.nan_to_num(np.asarray(images)).clip(0, 1).reshape(-1, *x.shape)
            return compressed(batch, self.quality).reshape(images.shape)

        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return sloped_like(
            jax.pure_callback(codec, shape, constant(x), vmap_method="expand_dims"), x
        )
