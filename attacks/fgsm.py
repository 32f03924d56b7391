"""The fast gradient sign method (Goodfellow et al. 2015)."""

from dataclasses import dataclass

from jax import Array

from advbench.attacks.base import Answer, Problem, Walker


@dataclass(frozen=True)
class FGSM(Walker):
    """One step of the full radius along the gradient of cross-entropy (its sign under ℓ∞)."""

    name = "fgsm"

    def tell(
        self, state: Array, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Array, Array]:
        x, threat = problem.x, problem.threat
        moved = x - threat.radius * threat.steepest(answer.gradients[0])
        return threat.project(x, moved), answer.step >= 1
