"""Projected gradient descent (Madry et al. 2018)."""

from dataclasses import dataclass

from jax import Array

from advbench.attacks.base import Problem
from advbench.attacks.bim import BIM, Trail
from advbench.errors import require_count


@dataclass(frozen=True)
class PGD(BIM):
    """BIM from a random point of the ball, `restarts` times; the worst case counts."""

    name = "pgd"

    steps: int = 40
    restarts: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("restarts", self.restarts)

    def start(self, problem: Problem, key: Array) -> Trail:
        return super().start(problem, key)._replace(point=problem.threat.sample(problem.x, key))

    def rounds(self, problems: Problem) -> int:
        return self.restarts
