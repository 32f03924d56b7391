"""The model outside any attack: clean passes and the final check, in full float32."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from advbench.engine.compile import compiled
from advbench.engine.layout import Layout, threads
from advbench.engine.step import model_keys
from advbench.errors import InputError, first_line
from advbench.models.model import Function
from advbench.models.rewrite import BLOCKERS, operations

FIRST_DRAWS, MOST_DRAWS = 16, 1024


class Outputs(NamedTuple):
    logits: np.ndarray  # [examples, classes]
    features: np.ndarray | None  # [examples, features]

    def take(self, rows: np.ndarray) -> "Outputs":
        return jax.tree.map(lambda leaf: leaf[rows], self)

    @staticmethod
    def joined(parts: Iterable[Any]) -> Any:
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


class Anatomy(NamedTuple):
    """What tracing a JAX model reveals."""

    activations: int  # values that its convolutions and products give for one row
    blocks_gradients: bool  # it rounds, or calls `stop_gradient`


class Predictor:
    """Evaluates any number of rows in batches of one shape, and counts them."""

    def __init__(self, function: Function, params: Any, shape: tuple[int, ...], layout: Layout):
        self.function, self.params, self.layout = function, params, layout
        self.random = False
        self.rows = 0
        if function.traceable:
            x = np.zeros((layout.rows, *shape), np.float32)
            seeds = np.zeros((layout.rows, 2), np.uint32)
            self._pass = compiled(_precise, function, params, x, seeds, np.int32(0))

    def __call__(self, x: np.ndarray, seeds: np.ndarray) -> Outputs:
        """Logits and features. For a random model they are means over many draws."""
        outputs = self.once(x, seeds, 0)
        return self._average(outputs, x, seeds) if self.random else outputs

    def once(self, x: np.ndarray, seeds: np.ndarray, draw: int) -> Outputs:
        scores, features = self.raw(x, seeds, draw)
        return Outputs(self.function.logits(scores), features)

    def raw(self, x: np.ndarray, seeds: np.ndarray, draw: int = 0) -> tuple[np.ndarray, Any]:
        """One pass, with the scores as the model gives them."""
        size, traceable = self.layout.rows, self.function.traceable

        def batch(start: int) -> Any:
            count = min(size, len(x) - start)
            if not traceable:
                return jax.tree.map(np.array, self.function.raw(self.params, x[start:][:count]))
            padded = start + np.arange(size) % count
            outputs = self._pass(self.params, x[padded], seeds[padded], np.int32(draw))
            return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], outputs)

        def lane(starts: np.ndarray) -> list[Any]:
            return [batch(start) for start in starts]

        starts = np.arange(0, len(x), size)
        spread = threads().map if self.layout.lanes > 1 else map
        lanes = spread(lane, np.array_split(starts, self.layout.lanes))
        batches = [outputs for lane in lanes for outputs in lane]
        self.rows += len(starts) * size if traceable else len(x)
        return Outputs.joined(batches)

    def _average(self, first: Outputs, x: np.ndarray, seeds: np.ndarray) -> Outputs:
        """Draws until the leading class is clear of the noise, so that no lucky draw decides."""
        total = jax.tree.map(lambda leaf: leaf.astype(np.float64), first)
        squares = total.logits**2
        draws = np.ones((len(x), 1))
        rows = np.arange(len(x))
        for draw in range(1, MOST_DRAWS):
            outputs = self.once(x[rows], seeds[rows], draw)
            for running, leaf in zip(*map(jax.tree.leaves, (total, outputs)), strict=True):
                running[rows] += leaf
            squares[rows] += outputs.logits.astype(np.float64) ** 2
            draws[rows] += 1
            if (draw + 1) % FIRST_DRAWS == 0:
                mean = total.logits[rows] / (draw + 1)
                variance = (squares[rows] / (draw + 1) - mean**2).max(axis=1)
                gap = np.diff(np.sort(mean)[:, -2:])[:, 0]
                rows = rows[gap**2 < 4**2 * 2 * variance / draw]
                if not rows.size:
                    break
        return jax.tree.map(lambda leaf: (leaf / draws).astype(np.float32), total)


def _precise(function: Function, params: Any, x: Any, seeds: Any, draw: Any) -> Any:
    keys = None
    if function.keyed:  # No attack runs in round −1, so these draws are new to it.
        keys = jax.vmap(lambda seed: model_keys(seed, np.uint32(2**32 - 1), draw, 1)[0])(seeds)
    with jax.default_matmul_precision("highest"):
        return function.raw(params, x, keys)


def examine(function: Function, params: Any, shape: tuple[int, ...]) -> Anatomy:
    """Traces a JAX model, which also proves that it takes inputs of this shape."""
    leaves, structure = jax.tree.flatten(params)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _examine(function, structure, shapes, shape)


@lru_cache(maxsize=256)
def _examine(function: Function, structure: Any, shapes: Any, shape: tuple[int, ...]) -> Anatomy:
    rows = 2
    arguments = np.zeros((rows, *shape), np.float32), np.zeros((rows, 2), np.uint32), np.int32(0)
    params = jax.tree.unflatten(structure, shapes)
    traced = jax.make_jaxpr(_precise, static_argnums=0)(function, params, *arguments)
    found = list(operations(traced.jaxpr))
    heavy = [op for op in found if op.primitive.name in ("conv_general_dilated", "dot_general")]
    activations = sum(op.outvars[0].aval.size for op in heavy) // rows + math.prod(shape)
    return Anatomy(activations, any(op.primitive.name in BLOCKERS for op in found))


def model_failure(error: Exception, shape: tuple[int, ...], traceable: bool) -> InputError:
    """Explains an exception that the model raised on its first inputs."""
    if isinstance(error, InputError):
        return error
    remedy = "Check that the data suits the model; images go as height × width × channels."
    if traceable and isinstance(error, jax.errors.JAXTypeError):
        remedy = "JAX cannot trace it: write it with jax.numpy, or wrap it with from_function."
    return InputError(
        f"The model failed on inputs of shape {shape} ({first_line(error)}). {remedy}"
    )
