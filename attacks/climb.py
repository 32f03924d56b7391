"""The gradient search that `auto` is made of. Each job brings its own plan."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import Answer, Attack, Problem
from advbench.attacks.stride import Motion, at_rest, fade, stride
from advbench.models.rewrite import Relaxation


class Plan(NamedTuple):
    """Plans are data, so one compiled step serves them all."""

    start: Any  # [*shape], projected before use
    rival: Any  # the class to raise, or −1 for whichever the goal favours
    steps: Any
    size: Any  # of the first step, as a share of the radius
    softness: Any  # of ReLUs in the backward pass, at the first step
    jitter: Any  # uniform noise added to each step, relative to its size
    through: Any  # 1 to pass gradients through rounding and `stop_gradient`


class Path(NamedTuple):
    motion: Motion
    left: Array  # falls from 1 to 0 along a cosine


@dataclass(frozen=True)
class Climb(Attack[Path]):
    """Steepest steps with momentum on a difference of logits. Step size and softness both fade."""

    def start(self, problem: Problem, key: Array) -> Path:
        motion = at_rest(problem.threat, problem.x, problem.plan.start)
        return Path(motion, jnp.ones((), problem.x.dtype))

    def ask(self, state: Path, problem: Problem) -> Array:
        return state.motion.point[None]

    def objective(self, logits: Array, state: Path, problem: Problem) -> Array:
        return self._lead(logits, problem, problem.goal.cost(logits))

    def rank(self, logits: Array, problem: Problem) -> Array:
        margin = problem.goal.margin(logits)
        return jnp.where(margin < 0, margin, self._lead(logits, problem, margin))

    def relaxation(self, state: Path, problem: Problem) -> Relaxation:
        plan = problem.plan
        return Relaxation(plan.softness * state.left**3, plan.through)

    def tell(self, state: Path, answer: Answer, problem: Problem, key: Array) -> tuple[Path, Array]:
        plan, gradient = problem.plan, answer.gradients[0]
        size = plan.size * state.left
        motion = stride(problem.threat, problem.x, state.motion, gradient, size, plan.jitter, key)
        left = fade((answer.step + 1) / plan.steps)
        return Path(motion, left), answer.step >= plan.steps

    def _lead(self, logits: Array, problem: Problem, otherwise: Array) -> Array:
        rival = problem.plan.rival
        return jnp.where(rival < 0, otherwise, logits[problem.goal.label] - logits[rival])
