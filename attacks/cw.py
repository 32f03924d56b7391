"""The ℓ2 attack of Carlini and Wagner (2017)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import Problem
from advbench.attacks.nearest import LANDING, MinimumNorm, Sight
from advbench.attacks.stride import fade

INSET = 0.02  # how far tanh reaches past the box
DECAY = 0.7  # of Adam's mean
GAIN = 0.15  # the most that log c changes in a step


class Descent(NamedTuple):
    w: Array  # the point is (tanh w + 1) / 2 of the way through the box
    mean: Array  # Adam's moments
    square: Array
    c: Array
    rate: Array


@dataclass(frozen=True)
class CW(MinimumNorm[Descent]):
    """Minimises ‖x' − x‖² + c·lead with Adam, in variables that keep x' inside the box.

    The paper restarts a long descent for each of nine values of c. Here there is one descent: c
    starts at the value that a linear model would need, rises while the point is not fooled and
    falls while it is. That balance does the work of the paper's hinge. The rate fades from a share
    of the linearised distance, and tanh is stretched a little past the box, so that a pixel at 0
    or 1 can still move.
    """

    name = "cw"
    norms = ("l2",)

    steps: int = 70
    restarts: int = 1

    def begin(self, problem: Problem, estimate: Array, slope: Array) -> tuple[Descent, Array]:
        x, (middle, half) = problem.x, _span(problem)
        estimate = jnp.minimum(estimate, jnp.sqrt((half**2 + 0 * x).sum()) / 3)
        w, c = jnp.arctanh((x - middle) / half), 2 * estimate / jnp.maximum(slope, 1e-20)
        return Descent(w, 0 * x, 0 * x, c, estimate / x.size**0.5), x

    def advance(
        self, inner: Descent, point: Array, sight: Sight, problem: Problem, key: Array
    ) -> tuple[Descent, Array]:
        x, (middle, half), done = problem.x, _span(problem), sight.step + 1
        left = fade(sight.step / (self.steps - LANDING))
        slope = jnp.maximum(jnp.sqrt((sight.gradient**2).sum()), 1e-20)
        short = (
            sight.lead
            / slope
            / jnp.maximum(problem.threat.size(point - x), inner.rate * x.size**0.5)
        )
        short = jnp.clip(5 * short, -1, 1)
        c = inner.c * jnp.exp(GAIN * short * (sight.step > 0))
        gradient = (2 * (point - x) + c * (1 + 0.5 * short) * sight.gradient) * (
            1 - jnp.tanh(inner.w) ** 2
        )
        mean = DECAY * inner.mean + (1 - DECAY) * gradient
        square = 0.99 * inner.square + 0.01 * gradient**2
        spread = jnp.sqrt(square / (1 - 0.99**done))
        move = mean / (1 - DECAY**done) / (spread + 0.1 * spread.mean() + 1e-30)
        edge = jnp.arctanh(1 / (1 + INSET))
        w = jnp.clip(inner.w - inner.rate * (left + 0.01) / half * move, -edge, edge)
        point = problem.threat.into_box(middle + half * jnp.tanh(w))
        return Descent(w, mean, square, c, inner.rate), point


def _span(problem: Problem) -> tuple[Array, Array]:
    lower, upper = problem.threat.lower, problem.threat.upper
    return (lower + upper) / 2, jnp.maximum((upper - lower) / 2 * (1 + INSET), 1e-20)
