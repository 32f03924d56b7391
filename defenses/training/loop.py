"""Trains a built-in network with AdamW on a one-cycle schedule."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from advbench.data import Inputs
from advbench.defenses.training.recipes import Batch, Recipe
from advbench.errors import InputError
from advbench.models import Model
from advbench.models.weights import named, with_weights


def fit(
    model: Model,
    recipe: Recipe,
    inputs: Inputs,
    labels: np.ndarray,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    seed: int,
    on_progress: Callable[[float], Any],
) -> tuple[Model, float]:
    """Trains the outline of a network from scratch. Also returns the last epoch's mean loss."""
    generator = np.random.default_rng(seed)
    batch_size = min(batch_size, len(inputs))
    batches = len(inputs) // batch_size
    steps = epochs * batches
    schedule = optax.warmup_cosine_decay_schedule(0, learning_rate, steps // 10, steps + 1)
    optimiser = optax.chain(optax.clip_by_global_norm(5), optax.adamw(schedule, weight_decay=0.01))

    weights = {
        name: _initial(name, leaf.shape, generator) for name, leaf in named(model.params).items()
    }
    if "centres" in weights:
        weights |= _initial_units(len(weights["centres"]), inputs, generator)
    params = with_weights(model, weights, "The initial weights").params
    module: Any = model.function.apply.build(params)
    module.train()
    graph, whole = nnx.split(module)
    learned, statistics = nnx.split_state(whole, nnx.Param, ...)

    def loss(learned: Any, statistics: Any, x: Any, y: Any) -> Any:
        module = nnx.merge(graph, learned, statistics, copy=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(module(x)[0], y)
        return losses.mean(), nnx.state(module, nnx.Not(nnx.Param))

    @jax.jit
    def step(state: Any, x: Any, y: Any) -> Any:
        learned, statistics, moments = state
        (value, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(
            learned, statistics, x, y
        )
        update, moments = optimiser.update(gradient, moments, learned)
        learned = optax.apply_updates(learned, update)
        params = nnx.to_pure_dict(nnx.merge_state(learned, statistics))
        return (learned, statistics, moments), params, value

    state = learned, statistics, jax.jit(optimiser.init)(learned)
    for epoch in range(epochs):
        order, total = generator.permutation(len(inputs)), 0.0
        for index in range(batches):
            rows, done = order[index * batch_size :][:batch_size], epoch * batches + index
            seeds = generator.integers(2**32, size=(batch_size, 2), dtype=np.uint32)
            batch = Batch(inputs.read(rows), labels[rows], seeds, done / steps)
            state, params, value = step(state, recipe(params, batch), batch.y)
            total += float(value)
            if not math.isfinite(total):
                raise InputError(
                    f"The loss diverged in epoch {epoch + 1}. Lower the learning rate."
                )
            on_progress((done + 1) / steps)
    return replace(model, params=params), total / batches


def _initial_units(count: int, inputs: Inputs, generator: np.random.Generator) -> dict[str, Any]:
    """Radial units start on examples, a little narrower than those lie apart."""
    centres = inputs.read(generator.choice(len(inputs), count, replace=count > len(inputs)))
    centres = centres.reshape(count, -1)
    width = math.sqrt(centres.var(axis=0).sum()) or 1
    return {"centres": centres, "log_widths": np.full(count, math.log(width), np.float32)}


def _initial(name: str, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """LeCun's initial weights, drawn in NumPy: JAX would compile a sampler for every shape."""
    if name.endswith("kernel"):
        return generator.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]))
    return np.full(shape, name.endswith(("scale", "var")), np.float32)
