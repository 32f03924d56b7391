"""What an input wrapper is."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
from jax import Array
from jax.custom_derivatives import zero_from_primal

WRAPPERS: dict[str, type["Wrapper"]] = {}


@dataclass(frozen=True)
class Wrapper:
    """A JAX function of one input, with the gradient that an attacker should follow.

    A subclass that sets `name` is registered, and its fields are its settings.
    """

    name: ClassVar[str]
    random: ClassVar[bool] = False  # If so, it gets a key, and attacks average over draws.
    images_only: ClassVar[bool] = True  # height × width × channels, in [0, 1]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            WRAPPERS[cls.name] = cls

    def __call__(self, x: Array, key: Any) -> Array:
        raise NotImplementedError


@jax.custom_jvp
def sloped_like(value: Array, stand_in: Array) -> Array:
    """`value`, with the gradient of `stand_in` (Athalye, Carlini and Wagner 2018)."""
    return value


sloped_like.defjvp(lambda given, changes: (given[0], changes[1]))


@jax.custom_jvp
def constant(x: Array) -> Array:
    """Has no gradient. Unlike with `stop_gradient`, `auto` does not pass one through."""
    return x


constant.defjvp(
    lambda given, changes: (given[0], zero_from_primal(given[0], symbolic_zeros=True)),
    symbolic_zeros=True,
)
