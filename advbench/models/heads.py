"""What a recipe can add to a built-in network. Each takes a function that builds that network."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from advbench.errors import InputError
from advbench.models.ensemble import mixed
from advbench.models.networks import RBF, Shape, last_layer

Build = Callable[[], Any]
VIEWS = 8


class Committee(nnx.Module):
    def __init__(self, build: Build, shape: Shape, classes: int, members: int) -> None:
        self.members = nnx.List([build() for _ in range(members)])

    def __call__(self, x: Array) -> tuple[Array, Array]:
        return mixed([member(x)[0] for member in self.members])


class Radial(nnx.Module):
    """Gaussian units on the network's probabilities, then a dense layer."""

    frozen = nnx.PathContains("body")

    def __init__(self, build: Build, shape: Shape, classes: int, units: int) -> None:
        self.body, self.units = build(), RBF((classes,), classes, units, rngs=nnx.Rngs(0))

    def train(self, **attributes: Any) -> None:
        """The network below keeps its statistics."""

    def __call__(self, x: Array) -> tuple[Array, Array]:
        logits, features = self.body(x)
        return self.units(jax.nn.softmax(logits))[0], features


class Rotating(nnx.Module):
    """Its last feature is an OOD score: minus the summed probabilities of each view's own name."""

    def __init__(self, build: Build, shape: Shape, classes: int) -> None:
        if len(shape) != 3 or shape[0] != shape[1] or shape[0] < 4:
            raise InputError(
                f"The rotation head needs square images, not the shape {shape}. Set a size."
            )
        self.body = build()
        width = last_layer(self.body).in_features
        self.views = nnx.Linear(width, VIEWS, rngs=nnx.Rngs(0))

    def __call__(self, x: Array) -> tuple[Array, Array]:
        logits, features = self.body(x)
        seen = [features, *(self.body(view(x, index))[1] for index in range(1, VIEWS))]
        score = -sum(jax.nn.softmax(self.views(one))[:, [index]] for index, one in enumerate(seen))
        return logits, jnp.hstack([features, score])


def view(images: Any, index: int) -> Any:
    """Four quarter turns, then four shifts by a quarter of the side, with the edge mirrored."""
    arrays = images.__array_namespace__()
    if index < 4:
        return arrays.rot90(images, index, (1, 2))
    side, axis = images.shape[1], 1 + index % 2
    places = np.pad(np.arange(side), side // 4, "reflect")
    return arrays.take(images, places[:side] if index < 6 else places[-side:], axis=axis)


HEADS: dict[str, Callable[..., nnx.Module]] = {
    "ensemble": Committee,
    "rbf": Radial,
    "rotation": Rotating,
}
