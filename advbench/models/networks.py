"""Built-in Flax networks. Each maps inputs to `(logits, features)`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from advbench.errors import InputError
from advbench.models.faster import max_pool

Shape = tuple[int, ...]


class MLP(nnx.Module):
    def __init__(
        self, shape: Shape, classes: int, widths: Sequence[int] = (256, 128), *, rngs: nnx.Rngs
    ) -> None:
        sizes = [math.prod(shape), *widths]
        self.hidden = nnx.List([nnx.Linear(*pair, rngs=rngs) for pair in pairwise(sizes)])
        self.fc = nnx.Linear(sizes[-1], classes, rngs=rngs)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        x = lax.collapse(x, 1)
        for layer in self.hidden:
            x = jax.nn.relu(layer(x))
        return self.fc(x), x


class RBF(nnx.Module):
    """Gaussian units exp(−(‖x − c‖ / b)²) and a dense layer. Far from all centres it is unsure."""

    def __init__(self, shape: Shape, classes: int, units: int = 500, *, rngs: nnx.Rngs) -> None:
        self.centres = nnx.Param(jnp.zeros((units, math.prod(shape))))
        self.log_widths = nnx.Param(jnp.zeros(units))
        self.fc = nnx.Linear(units, classes, use_bias=False, rngs=rngs)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        x, centres = lax.collapse(x, 1), self.centres[...]
        squares = (x**2).sum(axis=1, keepdims=True) - 2 * x @ centres.T + (centres**2).sum(axis=1)
        units = jnp.exp(-squares * jnp.exp(-2 * self.log_widths[...]))
        return self.fc(units), units


class LeNet(nnx.Module):
    """Two 5×5 convolutions, each pooled, then two dense layers."""

    def __init__(self, shape: Shape, classes: int, *, rngs: nnx.Rngs) -> None:
        _require_image("lenet", shape, 16)
        height, width = (((side - 4) // 2 - 4) // 2 for side in shape[:2])
        self.conv1 = nnx.Conv(shape[2], 16, (5, 5), padding="VALID", rngs=rngs)
        self.conv2 = nnx.Conv(16, 32, (5, 5), padding="VALID", rngs=rngs)
        self.head = MLP((height, width, 32), classes, (128,), rngs=rngs)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        for conv in (self.conv1, self.conv2):
            x = jax.nn.relu(max_pool(conv(x), (1, 2, 2, 1)))
        return self.head(x)


class Unit(nnx.Module):
    """A convolution and its batch normalisation."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(
            inputs, outputs, (side, side), stride, padding=side // 2, use_bias=False, rngs=rngs
        )
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.norm(self.conv(x))


class CNN(nnx.Module):
    """Three 3×3 convolutions with batch normalisation, each pooled, then a dense layer."""

    def __init__(self, shape: Shape, classes: int, *, rngs: nnx.Rngs) -> None:
        _require_image("cnn", shape, 8)
        widths = shape[2], 24, 48, 96
        self.units = nnx.List([Unit(*pair, 3, 1, rngs) for pair in pairwise(widths)])
        self.head = MLP((shape[0] // 8, shape[1] // 8, widths[-1]), classes, (128,), rngs=rngs)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        for unit in self.units:
            x = jax.nn.relu(unit.norm(max_pool(unit.conv(x), (1, 2, 2, 1))))
        return self.head(x)


class Block(nnx.Module):
    def __init__(self, inputs: int, width: int, stride: int, narrow: bool, rngs: nnx.Rngs) -> None:
        plan = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if narrow:
            plan = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        self.outputs = plan[-1][1]
        self.units = nnx.List([Unit(*unit, rngs) for unit in plan])
        reshapes = stride > 1 or inputs != self.outputs
        self.shortcut = Unit(inputs, self.outputs, 1, stride, rngs) if reshapes else None

    def __call__(self, x: Array) -> Array:
        y = self.units[0](x)
        for unit in self.units[1:]:
            y = unit(jax.nn.relu(y))
        return jax.nn.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(nnx.Module):
    """He et al. 2016. The defaults are ResNet-20, for small images."""

    def __init__(
        self,
        shape: Shape,
        classes: int,
        depths: Sequence[int] = (3, 3, 3),
        width: int = 16,
        bottleneck: bool = False,
        large_stem: bool = False,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        _require_image("a ResNet", shape, 1)
        self.large_stem = large_stem
        self.stem = Unit(shape[2], width, 7 if large_stem else 3, 2 if large_stem else 1, rngs)
        stages, channels = [], width
        for stage, depth in enumerate(depths):
            blocks = []
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                blocks.append(Block(channels, width << stage, stride, bottleneck, rngs))
                channels = blocks[-1].outputs
            stages.append(nnx.List(blocks))
        self.stages = nnx.List(stages)
        self.fc = nnx.Linear(channels, classes, rngs=rngs)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        x = jax.nn.relu(self.stem(x))
        if self.large_stem:
            x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage in self.stages:
            for block in stage:
                x = block(x)
        features = x.mean(axis=(1, 2))
        return self.fc(features), features


_large = partial(ResNet, width=64, large_stem=True)
NETWORKS: dict[str, Callable[..., nnx.Module]] = {
    "linear": partial(MLP, widths=()),
    "mlp": MLP,
    "rbf": RBF,
    "lenet": LeNet,
    "cnn": CNN,
    "resnet20": ResNet,
    "resnet18": partial(_large, depths=(2, 2, 2, 2)),
    "resnet34": partial(_large, depths=(3, 4, 6, 3)),
    "resnet50": partial(_large, depths=(3, 4, 6, 3), bottleneck=True),
}


def last_layer(network: Any) -> nnx.Linear:
    """The one that turns the features into logits."""
    return getattr(network, "head", network).fc


def _require_image(network: str, shape: Shape, side: int) -> None:
    if len(shape) != 3 or min(shape[:2]) < side:
        raise InputError(
            f"{network} takes height × width × channels images of at least {side}×{side}, "
            f"not inputs of shape {shape}. Choose the network mlp."
        )
