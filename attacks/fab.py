"""The targeted fast adaptive boundary attack, FAB-T (Croce and Hein 2020)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import Answer, Attack, Problem
from advbench.errors import require_count

PATIENCE = 20


class Approach(NamedTuple):
    point: Array
    rival: Array
    nearest: Array  # distance of the nearest fooled point
    stalled: Array  # steps since that last fell


@dataclass(frozen=True)
class FAB(Attack[Approach]):
    """Walks along the boundary to each of the `targets` likeliest wrong classes, towards the input.

    It ignores the radius while it walks, and only points inside the ball count. The paper evaluates
    the model twice a step, before and after stepping back from a fooled point; here the plane at
    the fooled point serves for both. A walk also ends once it has stalled for 20 steps at more
    than 1.2 radii from the input.
    """

    name = "fab"
    can_target = False
    strays = True

    steps: int = 100
    targets: int = 9

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_count("targets", self.targets)

    def rounds(self, problems: Problem) -> int:
        return problems.rivals(self.targets)

    def start(self, problem: Problem, key: Array) -> Approach:
        return Approach(
            problem.x, problem.rival(), jnp.array(jnp.inf, problem.x.dtype), jnp.array(0)
        )

    def ask(self, state: Approach, problem: Problem) -> Array:
        return state.point[None]

    def objective(self, logits: Array, state: Approach, problem: Problem) -> Array:
        return logits[problem.goal.label] - logits[state.rival]

    def tell(
        self, state: Approach, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Approach, Array]:
        x, threat, logits, normal = problem.x, problem.threat, answer.logits[0], answer.gradients[0]
        lead = self.objective(logits, state, problem)

        def to_plane(point: Array) -> Array:
            return threat.shortest(point, normal, (normal * (state.point - point)).sum() - lead)

        fooled = problem.goal.margin(logits) < 0
        point = jnp.where(fooled, x + 0.9 * (state.point - x), state.point)
        from_here, from_input = to_plane(point), to_plane(x)
        near, far = (jnp.maximum(threat.size(move), 1e-8) for move in (from_here, from_input))
        pull = jnp.minimum(near / (near + far), 0.1)
        mixed = (1 - pull) * (point + 1.05 * from_here) + pull * (x + 1.05 * from_input)

        distance = threat.size(state.point - x)
        nearer = fooled & (distance < 0.995 * state.nearest)
        nearest = jnp.where(nearer, distance, state.nearest)
        stalled = jnp.where(nearer | jnp.isinf(nearest), 0, state.stalled + 1)
        hopeless = (stalled >= PATIENCE) & (nearest > 1.2 * threat.radius)
        walk = Approach(threat.into_box(mixed), state.rival, nearest, stalled)
        return walk, hopeless | (answer.step + 1 >= self.steps)
