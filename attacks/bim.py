"""The basic iterative method (Kurakin et al. 2017)."""

from dataclasses import dataclass

from jax import Array

from advbench.attacks.base import Answer, Problem, Walker, require_between
from advbench.errors import require_count


@dataclass(frozen=True)
class BIM(Walker):
    """Steepest steps on cross-entropy from the input, each projected onto ball and box.

    `step_size` is in the inputs' units. By default it is a quarter of the radius, or more when
    there are too few steps to cross the ball.
    """

    name = "bim"

    steps: int = 10
    step_size: float | None = None

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        if self.step_size is not None:
            require_between("step_size", self.step_size, 0)

    def tell(
        self, state: Array, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Array, Array]:
        threat = problem.threat
        size = self.step_size or threat.radius * max(0.25, 2.5 / self.steps)
        moved = state - size * threat.steepest(answer.gradients[0])
        return threat.project(problem.x, moved), answer.step >= self.steps
