"""Goals for attacks that know a detector, or that are after the model's confidence.

Each is a condition on the prediction, and a value to lower while that holds. The engine shows an
attack the two as one margin, so every attack serves every goal.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from advbench.attacks import Problem
from advbench.defenses.ood import Detector
from advbench.defenses.ood.fitting import Reading, Seen
from advbench.engine import Outputs
from advbench.goal import Goal
from advbench.metrics.logits import logsumexp

GOALS: dict[str, type["Aim"]] = {}
RIVALS = 9
_WALL = 30.0  # above any value, so that every point that meets the condition ranks first
_SLACK = 1e-3  # so that rounding does not leave a point just short


class Cue(NamedTuple):
    """What a goal needs to know about each example."""

    goal: Goal
    classes: Any  # [RIVALS + 1] by clean logit, the predicted one first
    gap: Any  # the usual lead of a clean prediction
    threshold: Any  # above which the detector flags
    spread: Any  # from the median clean score to that


@dataclass(frozen=True)
class Aim:
    """`features` is the number of features that the detector reads."""

    name: ClassVar[str]
    title: ClassVar[str]
    needs_detector: ClassVar[bool] = True

    detector: Any = None
    features: int = 0
    reading: Reading = field(default_factory=Reading)

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            GOALS[cls.name] = cls

    def barrier(self, logits: Any, cue: Cue) -> Any:
        """Negative where the condition holds. This and `value` take a batch, in NumPy or JAX."""
        return -cue.gap

    def value(self, fitted: Any, outputs: Seen, cue: Cue) -> Any:
        """What to lower. For a detector, it is negative beyond the threshold."""
        raise NotImplementedError

    def slope(self, logits: Array, problem: Problem, barrier: Array, value: Array) -> Array:
        """What to descend: the barrier until the condition holds, and then mostly the value."""
        return jnp.where(barrier < 0, value + jax.nn.softplus(8 * barrier), barrier)

    def cost(self, fitted: Any, columns: Array, problem: Problem) -> Array:
        """For one point: its rank, with the gradient of `slope`. Only a threshold can be passed."""
        logits, features = jnp.split(columns[None], [len(columns) - self.features], axis=1)
        outputs = self.reading(Outputs(logits, features if self.features else None))
        cue = jax.tree.map(lambda leaf: leaf[None], problem.cue)
        barrier = (self.barrier(outputs.logits, cue) / cue.gap)[0] + _SLACK
        value = jnp.arcsinh(self.value(fitted, outputs, cue)[0] + _SLACK)
        reached = value.clip(-_WALL, _WALL) + _WALL * (not self.needs_detector)
        rank = jnp.where(barrier < 0, reached, 2 * _WALL + jnp.arcsinh(barrier))
        slope = self.slope(outputs.logits[0], problem, barrier, value)
        return lax.stop_gradient(rank) + (slope - lax.stop_gradient(slope))

    def _excess(self, fitted: Any, outputs: Seen, cue: Cue) -> Any:
        detector: Detector = self.detector
        return (detector.score(fitted, outputs) - cue.threshold) / cue.spread


class Evade(Aim):
    """A restart aims at the next wrong class, which may be easier to pass off."""

    name = "evade"
    title = "wrong and unflagged"

    def barrier(self, logits: Any, cue: Cue) -> Any:
        label, target = cue.goal
        return _lead(logits, label) if target is None else -_lead(logits, target)

    def value(self, fitted: Any, outputs: Seen, cue: Cue) -> Any:
        return self._excess(fitted, outputs, cue)

    def slope(self, logits: Array, problem: Problem, barrier: Array, value: Array) -> Array:
        goal, classes = problem.cue.goal, problem.cue.classes
        loss = goal.loss(logits)
        if goal.target is None:
            rival = classes[1 + problem.round % (len(classes) - 1)]
            loss = jnp.where(problem.round > 0, logits[goal.label] - logits[rival], loss)
        return jnp.where(barrier < 0, super().slope(logits, problem, barrier, value), loss)


class Familiar(Aim):
    name = "familiar"
    title = "made to look familiar"

    def value(self, fitted: Any, outputs: Seen, cue: Cue) -> Any:
        return self._excess(fitted, outputs, cue)


class Foreign(Aim):
    name = "foreign"
    title = "made to look foreign"

    def value(self, fitted: Any, outputs: Seen, cue: Cue) -> Any:
        return -self._excess(fitted, outputs, cue)


class Confident(Aim):
    name = "confident"
    title = "confidence raised"
    needs_detector = False

    def barrier(self, logits: Any, cue: Cue) -> Any:
        return -_lead(logits, cue.classes[:, 0])

    def value(self, fitted: Any, outputs: Seen, cue: Cue) -> Any:
        own, others = _split(outputs.logits, cue.classes[:, 0])
        return self._sign(cue) * (own - logsumexp(others))

    def slope(self, logits: Array, problem: Problem, barrier: Array, value: Array) -> Array:
        """Raising the runner-up ends at a confidence near ½. So a restart levels all the logits."""
        levelled = logsumexp(logits) - 0.9 * logits.mean() - 0.1 * logits[problem.cue.classes[0]]
        levels = (self._sign(problem.cue) > 0) & (problem.round % 2 == 1)
        return jnp.where(levels, levelled, super().slope(logits, problem, barrier, value))

    def _sign(self, cue: Cue) -> Any:
        return -1


class Unsure(Confident):
    name = "unsure"
    title = "confidence lowered"

    def _sign(self, cue: Cue) -> Any:
        return 1


class Miscalibrate(Confident):
    name = "miscalibrate"
    title = "sure when wrong, unsure when right"

    def _sign(self, cue: Cue) -> Any:
        return 2 * (cue.classes[..., 0] == cue.goal.label) - 1


def _lead(logits: Any, chosen: Any) -> Any:
    own, others = _split(logits, chosen)
    return own - others.max(axis=1)


def _split(logits: Any, chosen: Any) -> tuple[Any, Any]:
    arrays, mask = logits.__array_namespace__(), chosen[:, None] == np.arange(logits.shape[1])
    return arrays.where(mask, logits, 0).sum(axis=1), arrays.where(mask, -np.inf, logits)
