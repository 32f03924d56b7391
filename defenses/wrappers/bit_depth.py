"""Fewer bits per value (Xu, Evans and Qi 2018)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import require_between
from advbench.defenses.wrappers.base import Wrapper, constant, sloped_like
from advbench.errors import require_count


@dataclass(frozen=True)
class BitDepth(Wrapper):
    """Its gradient is the identity's."""

    name = "bit_depth"

    bits: int = 3

    def __post_init__(self) -> None:
        require_count("bits", self.bits)
        require_between("bits", self.bits, 0, 16)

    def __call__(self, x: Array, key: Any) -> Array:
        levels = 2**self.bits - 1
        return sloped_like(jnp.round(constant(x) * levels) / levels, x)
