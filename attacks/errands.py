"""Single passes at points that a strategy chose, for strategies that take their own steps."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import Answer, Attack, Problem
from advbench.models.rewrite import Relaxation


@dataclass(frozen=True)
class Try(Attack[Array]):
    """Asks for the point that is its plan."""

    needs = "labels"

    def start(self, problem: Problem, key: Array) -> Array:
        return problem.plan

    def ask(self, state: Array, problem: Problem) -> Array:
        return state[None]

    def tell(
        self, state: Array, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Array, bool]:
        return state, True


@dataclass(frozen=True)
class Slope(Try):
    """Its summary is the gradient there. If `sated`, that fades once the goal is met."""

    needs = "gradients"

    softness: float = 0.0
    sated: bool = False

    def objective(self, logits: Array, state: Array, problem: Problem) -> Array:
        loss = problem.goal.loss(logits)
        return jax.nn.softplus(loss) if self.sated else loss

    def relaxation(self, state: Array, problem: Problem) -> Relaxation:
        return Relaxation(jnp.float32(self.softness), jnp.float32(1))

    def tell(
        self, state: Array, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Array, bool]:
        return answer.gradients[0], True

    def summary(self, state: Array) -> Array:
        return state
