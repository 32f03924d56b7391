"""Outlier exposure (Hendrycks, Mazeika and Dietterich 2019)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import require_between
from advbench.defenses.training.base import Batch, Lesson, Prepare, Recipe, cross_entropy


@dataclass(frozen=True)
class Exposure(Recipe):
    """Adds `weight` × the cross-entropy to uniform on outliers, `ratio` of them per example."""

    name = "exposure"
    needs_outliers = True

    weight: float = 0.5
    ratio: float = 0.5

    def __post_init__(self) -> None:
        require_between("weight", self.weight, 0)
        require_between("ratio", self.ratio, 0, 10)

    def preparation(self, lesson: Lesson) -> Prepare:
        outliers: Any = lesson.outliers
        return lambda params, batch: batch._replace(
            more=outliers.read(
                batch.random.integers(len(outliers), size=math.ceil(self.ratio * len(batch.x)))
            )
        )

    def loss(self, network: Any, batch: Batch, memory: Any) -> Array:
        known, foreign = jnp.split(network(jnp.concat([batch.x, batch.more]))[0], [len(batch.x)])
        uniform = jax.nn.logsumexp(foreign, axis=1) - foreign.mean(axis=1)
        return cross_entropy(known, batch.y) + self.weight * uniform.mean()
