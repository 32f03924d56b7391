"""Auto-PGD (Croce and Hein 2020)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.attacks.base import Answer, Attack, Problem
from advbench.errors import require_count, unknown

LOSSES = ("ce", "dlr", "targeted")


class Visit(NamedTuple):
    point: Array
    loss: Array
    gradient: Array


class Course(NamedTuple):
    point: Array
    previous: Array
    last_loss: Array
    best: Visit
    size: Array
    gains: Array  # steps since the last checkpoint that improved the loss
    checked_loss: Array  # the best loss at the last checkpoint
    halved: Array  # at the last checkpoint
    rival: Array


@dataclass(frozen=True)
class APGD(Attack[Course]):
    """PGD with momentum, whose step halves at checkpoints where progress has stalled.

    `loss` is `ce`, `dlr`, or `targeted`: DLR against each of the `targets` likeliest wrong classes
    in turn, where any misclassification counts. With too few classes for DLR's scale, the plain
    logit difference stands in. Cross-entropy is taken as log-odds, which gives the same steps but
    does not round to zero.
    """

    name = "apgd"

    steps: int = 100
    loss: str = "ce"
    restarts: int = 1
    targets: int = 9

    def __post_init__(self) -> None:
        for name in ("steps", "restarts", "targets"):
            require_count(name, getattr(self, name))
        if self.loss not in LOSSES:
            raise unknown("loss", self.loss, LOSSES)

    def rounds(self, problems: Problem) -> int:
        return self.restarts * (problems.rivals(self.targets) if self.loss == "targeted" else 1)

    def start(self, problem: Problem, key: Array) -> Course:
        x, threat = problem.x, problem.threat
        draw = jax.random.normal if threat.norm == "l2" else _symmetric
        noise = draw(key, x.shape, x.dtype)
        point = threat.project(x, x + threat.radius * noise / threat.size(noise))
        rival = problem._replace(
            round=problem.round % min(self.targets, problem.logits.size - 1)
        ).rival()
        worst, size = jnp.array(jnp.inf, x.dtype), 2 * threat.radius
        best = Visit(point, worst, jnp.zeros_like(x))
        return Course(point, point, -worst, best, size, jnp.array(0), worst, jnp.array(True), rival)

    def ask(self, state: Course, problem: Problem) -> Array:
        return state.point[None]

    def objective(self, logits: Array, state: Course, problem: Problem) -> Array:
        goal = problem.goal
        if self.loss == "ce":
            return goal.loss(logits)
        top = jnp.sort(logits, descending=True)
        if self.loss == "dlr" and goal.target is None:
            return goal.margin(logits) / (top[0] - top[2] + 1e-12 if len(top) > 2 else 1)
        lead = (
            logits[goal.label] - logits[state.rival] if goal.target is None else goal.margin(logits)
        )
        return lead / (top[0] - (top[2] + top[3]) / 2 + 1e-12 if len(top) > 3 else 1)

    def tell(
        self, state: Course, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Course, Array]:
        x, threat = problem.x, problem.threat
        loss = self.objective(answer.logits[0], state, problem)
        here = Visit(state.point, loss, answer.gradients[0])
        best = _either(loss < state.best.loss, here, state.best)
        gains = state.gains + (loss < state.last_loss)

        gap = jnp.asarray(checkpoint_gaps(self.steps))[jnp.minimum(answer.step, self.steps)]
        due = gap > 0
        halve = due & ((gains <= 0.75 * gap) | ~state.halved & (best.loss >= state.checked_loss))
        here, size = _either(halve, best, here), jnp.where(halve, state.size / 2, state.size)

        ahead = threat.project(x, here.point - size * threat.steepest(here.gradient))
        blended = here.point + 0.75 * (ahead - here.point) + 0.25 * (here.point - state.previous)
        course = Course(
            point=jnp.where(answer.step == 0, ahead, threat.project(x, blended)),
            previous=here.point,
            last_loss=loss,
            best=best,
            size=size,
            gains=jnp.where(due, 0, gains),
            checked_loss=jnp.where(due, best.loss, state.checked_loss),
            halved=jnp.where(due, halve, state.halved),
            rival=state.rival,
        )
        return course, answer.step >= self.steps


def checkpoint_gaps(steps: int) -> np.ndarray:
    """For each step, the steps since the last checkpoint if it is one itself, and otherwise 0."""
    gap, shrink, least = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    gaps, step = np.zeros(steps + 1, np.int32), gap
    while step <= steps:
        gaps[step], gap = gap, max(gap - shrink, least)
        step += gap
    return gaps


def _symmetric(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return jax.random.uniform(key, shape, dtype, -1)


def _either(condition: Array, first: Visit, second: Visit) -> Visit:
    return Visit(*(jnp.where(condition, *pair) for pair in zip(first, second, strict=True)))
