"""A transfer attack (Papernot et al. 2016; Liu et al. 2017), with momentum (Dong et al. 2018)."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from advbench.attacks import Problem
from advbench.attacks.base import GRADIENT_COST
from advbench.attacks.errands import Slope, Try
from advbench.errors import require_count
from advbench.strategies.base import Hunt, Strategy
from advbench.strategies.context import Findings

SLOPE = Slope(softness=0.5)


@dataclass(frozen=True)
class Transfer(Strategy):
    """Descends the loss of all surrogates together, then shows the model one point per example.

    Each surrogate's gradient counts alike, whatever the scale of its logits. Softened ReLUs in the
    backward pass keep the point from fitting one surrogate's kinks.
    """

    name = "transfer"
    needs = "labels"
    uses_surrogates = True

    steps: int = 20

    def __post_init__(self) -> None:
        require_count("steps", self.steps)

    def work(self, problems: Problem, offers: tuple[str, ...]) -> float:
        return GRADIENT_COST * self.steps

    def run(self, hunt: Hunt) -> None:
        self.attack(hunt, np.arange(len(hunt.problems.x)))

    def attack(self, hunt: Hunt, rows: np.ndarray) -> None:
        if not rows.size:
            return
        whole, surrogates = hunt.problems, hunt.context.surrogates
        jobs, points, velocity = whole.take(rows), whole.x, np.zeros_like(whole.x)
        for step in range(self.steps):
            for surrogate in surrogates:
                logits = np.zeros((len(rows), surrogate.classes), np.float32)
                asked = jobs._replace(plan=points[rows], logits=logits)
                slope = surrogate.search(SLOPE, asked, stop_early=False).summary
                sizes = np.abs(slope).mean(tuple(range(1, slope.ndim)), keepdims=True)
                velocity[rows] += slope / np.maximum(sizes, 1e-36)
            size = max(4 * (1 - step / self.steps), 1) / min(self.steps, 10)
            points = np.asarray(_step(whole, points, velocity, np.float32(size)))
            velocity *= 0.8
        found = hunt.search(Try(), rows, plan=points[rows])
        hunt.findings.update(transferred=int(found.broken.sum()), surrogated=len(rows))

    def explain(self, findings: Findings) -> list[str]:
        tried, broken = findings["surrogated"], findings["transferred"]
        note = (
            f"Points made on the surrogates broke {broken:,} of {tried:,} examples, in one query."
        )
        return [note] if tried else []


@jax.jit
def _step(problems: Problem, points: Array, velocity: Array, size: Array) -> Array:
    def one(problem: Problem, point: Array, velocity: Array) -> Array:
        threat = problem.threat
        return threat.project(problem.x, point - size * threat.radius * threat.steepest(velocity))

    return jax.vmap(one)(problems, points, velocity)
