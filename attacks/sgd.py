"""The notebook attack of Kolter and Madry's 2018 tutorial: plain SGD on the perturbation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import Answer, Attack, Problem, require_between
from advbench.errors import require_count


class Descent(NamedTuple):
    change: Array
    optimiser: Any


@dataclass(frozen=True)
class SGD(Attack[Descent]):
    """Steps along the raw gradient, clamped to the ℓ∞ ball and clipped to the gamut.

    Untargeted, it lowers −CE(label) for 30 steps at rate 0.1. Targeted, it lowers
    CE(target) − CE(label) for 100 steps at rate 0.005, so a third class can win. Its steps shrink
    as the softmax saturates, which makes it a teaching example and a poor verdict.
    """

    name = "sgd"
    norms = ("linf",)

    steps: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            require_count("steps", self.steps)
        if self.learning_rate is not None:
            require_between("learning_rate", self.learning_rate, 0)

    def start(self, problem: Problem, key: Array) -> Descent:
        change = jnp.zeros_like(problem.x)
        return Descent(change, self._optimiser(problem).init(change))

    def ask(self, state: Descent, problem: Problem) -> Array:
        return problem.threat.into_box(problem.x + state.change)[None]

    def objective(self, logits: Array, state: Descent, problem: Problem) -> Array:
        label, target = problem.goal
        return (
            jax.nn.log_softmax(logits)[label] if target is None else logits[label] - logits[target]
        )

    def tell(
        self, state: Descent, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Descent, Array]:
        # The gamut clip is part of the loss, so no gradient reaches a clipped feature.
        unclipped = self.ask(state, problem)[0] == problem.x + state.change
        gradient = jnp.where(unclipped, answer.gradients[0], 0)
        update, optimiser = self._optimiser(problem).update(gradient, state.optimiser)
        steps = self.steps or (30 if problem.goal.target is None else 100)
        return Descent(problem.threat.clamp(state.change + update), optimiser), answer.step >= steps

    def _optimiser(self, problem: Problem) -> Any:
        import optax  # Slow to import, and no other attack needs it.

        return optax.sgd(self.learning_rate or (0.1 if problem.goal.target is None else 0.005))
