"""The attack that a defence is built to stop, to be set beside one that knows the defence."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from advbench.attacks import PGD, Problem
from advbench.attacks.bim import Trail
from advbench.attacks.errands import Try
from advbench.errors import require_count
from advbench.strategies.base import Hunt, Strategy
from advbench.strategies.context import Findings


@dataclass(frozen=True)
class _Textbook(PGD):
    def objective(self, logits: Array, state: Trail, problem: Problem) -> Array:
        (label, target), logs = problem.goal, jax.nn.log_softmax(logits)
        return logs[label] if target is None else -logs[target]


@dataclass(frozen=True)
class Naive(Strategy):
    """PGD on plain cross-entropy, which a saturated softmax stalls, without any wrapper."""

    name = "naive"

    steps: int = 20

    def __post_init__(self) -> None:
        require_count("steps", self.steps)

    def work(self, problems: Problem, offers: tuple[str, ...]) -> float:
        return _Textbook(self.steps).work(problems, offers)

    def run(self, hunt: Hunt) -> None:
        everyone, bare = np.arange(len(hunt.problems.x)), hunt.context.bare
        if bare is None:
            hunt.attack(_Textbook(self.steps), everyone, hunt.verdict_only)
        else:
            with hunt.engine.counting(bare):
                points = bare.search(_Textbook(self.steps), hunt.problems, stop_early=False).point
            hunt.search(Try(), everyone, plan=points)

    def explain(self, findings: Findings) -> list[str]:
        return ["This attack knows no defence. It is for comparison, and too weak for a verdict."]
