"""The basic iterative method (Kurakin et al. 2017)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import Answer, Attack, Problem, require_between
from advbench.errors import require_count
from advbench.threat import Threat

LONGEST_CYCLE = 4


class Trail(NamedTuple):
    point: Array
    landmark: Array  # a recent point
    circling: Array  # the point is back at the landmark


@dataclass(frozen=True)
class BIM(Attack[Trail]):
    """Steepest steps on cross-entropy from the input, each projected onto ball and box.

    `step_size` is in the inputs' units. By default it is a quarter of the radius, or more when
    there are too few steps to cross the ball. Steps of a fixed size often end in a short cycle,
    which can find nothing new; a run that wants only the verdict stops there.
    """

    name = "bim"

    steps: int = 10
    step_size: float | None = None

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        if self.step_size is not None:
            require_between("step_size", self.step_size, 0)

    def start(self, problem: Problem, key: Array) -> Trail:
        return Trail(problem.x, problem.x, jnp.array(False))

    def ask(self, state: Trail, problem: Problem) -> Array:
        return state.point[None]

    def tell(
        self, state: Trail, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Trail, Array]:
        threat = problem.threat
        size = self.size(threat)
        point = threat.project(problem.x, state.point - size * threat.steepest(answer.gradients[0]))
        landmark = jnp.where(answer.step % LONGEST_CYCLE == 0, state.point, state.landmark)
        circling = threat.size(point - landmark) < 1e-4 * size
        return Trail(point, landmark, circling), answer.step >= self.steps

    def size(self, threat: Threat) -> Any:
        return self.step_size or threat.radius * max(0.25, 2.5 / self.steps)

    def circles(self, state: Trail) -> Array:
        return state.circling
