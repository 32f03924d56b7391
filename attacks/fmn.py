"""The fast minimum-norm attack (Pintor et al. 2021)."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import Problem
from advbench.attacks.nearest import BEYOND, LANDING, MinimumNorm, Quest, Sight
from advbench.attacks.stride import Motion, fade, stride
from advbench.models.rewrite import Relaxation

LEAPS = 3


class Pace(NamedTuple):
    size: Any = 1.0  # of the first step, in radii
    softness: Any = 0.25
    change: Any = 0.2  # the most that the radius changes in the first step, as a share
    jitter: Any = 0.0


class Ball(NamedTuple):
    radius: Array
    velocity: Array
    leaps: Any = 0  # steps left that go straight to the best point of the linearised model


@dataclass(frozen=True)
class FMN(MinimumNorm[Ball]):
    """Steps downhill inside a ball that shrinks while the point is fooled, and grows otherwise.

    Departures from the paper, which make fewer steps do: the radius moves by Newton's estimate of
    the way to the boundary, within limits that fade; the first three steps solve the linearised
    problem; later steps are `auto`'s, in proportion to the radius, with momentum and with ReLUs
    softened in the backward pass.
    """

    name = "fmn"
    norms = ("linf", "l2", "l1", "l0")

    steps: int = 28
    restarts: int = 1

    def pace(self, problem: Problem) -> Pace:
        return Pace()

    def begin(self, problem: Problem, estimate: Array, slope: Array) -> tuple[Ball, Array]:
        return Ball(0 * estimate, 0 * problem.x, jnp.array(LEAPS)), problem.x

    def relaxation(self, state: Quest, problem: Problem) -> Relaxation:
        fading = self._left(jnp.maximum(state.step, 0), problem) ** 3
        return Relaxation(self.pace(problem).softness * fading, jnp.ones_like(fading))

    def advance(
        self, inner: Ball, point: Array, sight: Sight, problem: Problem, key: Array
    ) -> tuple[Ball, Array]:
        x, threat, pace = problem.x, problem.threat, self.pace(problem)
        left, radius = self._left(sight.step, problem), inner.radius
        rate = threat.fall_rate(point, sight.gradient)
        wanted, most = radius + sight.lead / rate, pace.change * left + 0.003
        unfooled = jnp.isinf(sight.distance)
        whole = threat.size(jnp.broadcast_to(threat.upper - threat.lower, x.shape))
        highest = jnp.where(radius == 0, whole / 10, radius * jnp.where(unfooled, 1.5, 1 + most))
        lowest = radius * jnp.where(unfooled, 1.02, 1 - most)
        leaps = inner.leaps > 0
        radius = jnp.clip(wanted * (1 + BEYOND), jnp.where(leaps, radius / 2, lowest), highest)
        radius = jnp.minimum(radius, jnp.minimum(sight.distance, whole))
        if threat.norm == "l0":
            radius = jnp.where(unfooled, jnp.ceil(radius), jnp.minimum(radius, sight.distance - 1))
            radius = jnp.maximum(radius, 1)
        ball = replace(threat, radius=jnp.ceil(radius) if threat.norm == "l0" else radius)
        size, now = jnp.where(leaps, 1e3, pace.size * (left + 0.01)), Motion(point, inner.velocity)
        moved = stride(ball, x, now, sight.gradient, size, pace.jitter * ~leaps, key)
        if threat.norm == "l0":
            moved = moved._replace(velocity=jnp.where(leaps, moved.point - x, moved.velocity))
        return Ball(radius, moved.velocity, inner.leaps - 1), moved.point

    def _left(self, step: Array, problem: Problem) -> Array:
        steps = self.length(problem) - LANDING * (problem.threat.norm != "l0")
        return fade(jnp.minimum(step / steps, 1))
