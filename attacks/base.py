"""The interface between an attack and the engine."""

from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.errors import InputError
from advbench.goal import Goal, split_logits
from advbench.models.rewrite import Relaxation
from advbench.threat import Threat

State = TypeVar("State")

REGISTRY: dict[str, type["Method"]] = {}

# A query budget also pays for the clean pass, the test for randomness and the final check.
OVERHEAD_QUERIES = 3
BORROWED = 8  # other examples that an attack may start from
GRADIENT_COST = 3  # a pass with its gradient, in forward passes


class Problem(NamedTuple):
    """One example to attack. Outside an attack, every leaf has a leading batch axis."""

    x: Any  # [*shape]
    logits: Any  # [classes], at x
    goal: Goal
    threat: Threat
    id: Any  # position in the data set
    seed: Any  # [2], from which the example's keys derive
    round: Any  # which restart this is
    plan: Any = None  # whatever a strategy hands to its own attack
    anchor: Any = None  # an `Anchor` or a `Pose`, if `x` and `threat` are in their terms
    cue: Any = None  # for the engine, if `logits` and `goal` stand for another goal

    def place(self, point: Array) -> Array:
        """One point of an attack as the model takes it."""
        return point if self.anchor is None else self.anchor.place(point)

    def placed(self, points: np.ndarray) -> np.ndarray:
        """The same for a batch, in NumPy."""
        return points if self.anchor is None else self.anchor.place_all(points)

    @property
    def original(self) -> Any:
        return self.x if self.anchor is None else self.anchor.x

    def take(self, rows: np.ndarray) -> "Problem":
        return jax.tree.map(lambda leaf: leaf[rows], self)

    def rival(self) -> Array:
        """This round's class to aim at: the goal's target, or the wrong classes by clean logit."""
        if self.goal.target is not None:
            return self.goal.target
        _, others = split_logits(self.logits, self.goal.label)
        return jnp.argsort(others, descending=True)[self.round]

    def rivals(self, most: int) -> int:
        """How many rounds of a batch have a rival."""
        return min(most, self.logits.shape[1] - 1) if self.goal.target is None else 1


class Answer(NamedTuple):
    """What the model said about the points that the attack asked for."""

    step: Array  # answers before this one
    logits: Array  # [points, classes]
    gradients: Any  # [points, *objective's shape, *shape], always finite; None for a black box
    doubt: Any = 0.0  # a margin must be below minus this to count, for rounding and noise


@dataclass(frozen=True)
class Method:
    """Anything that `evaluate` can run. A subclass that sets `name` is registered under it."""

    name: ClassVar[str]
    needs: ClassVar[str] = "gradients"  # or "scores", or "labels"
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")
    can_target: ClassVar[bool] = True
    minimises: ClassVar[bool] = False  # seeks each example's smallest break, whatever the radius
    uses_surrogates: ClassVar[bool] = False

    def work(self, problems: Problem, offers: tuple[str, ...]) -> float:
        """The most time that an example takes, in forward passes, roughly."""
        raise NotImplementedError

    def pursues(self) -> bool:
        """Whether it can go after other goals than a wrong label."""
        return False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            REGISTRY[cls.name] = cls


class Attack(Method, Generic[State]):
    """Pure functions of one example. The engine batches, compiles, counts and checks.

    The engine remembers the best point that was asked for, so an attack need not.
    """

    strays: ClassVar[bool] = False  # asks for points outside the ball, which must not count
    borrows: ClassVar[bool] = False  # its plan holds the nearest examples that meet its goal

    def start(self, problem: Problem, key: Array) -> State:
        raise NotImplementedError

    def ask(self, state: State, problem: Problem) -> Array:
        """The points to evaluate next, `[points, *shape]`."""
        raise NotImplementedError

    def objective(self, logits: Array, state: State, problem: Problem) -> Array:
        """What to differentiate at each point: a scalar, or a vector at one pass per entry."""
        return problem.goal.loss(logits)

    def tell(self, state: State, answer: Answer, problem: Problem, key: Array) -> tuple[State, Any]:
        """The next state, and whether the attack is over."""
        raise NotImplementedError

    def rounds(self, problems: Problem) -> int:
        """How many times to run on each example; `problem.round` tells the runs apart."""
        return 1

    def work(self, problems: Problem, offers: tuple[str, ...]) -> float:
        points = getattr(self, "queries", None) or (getattr(self, "steps", 1) or 100) + 1
        return self.rounds(problems) * points * (GRADIENT_COST if self.needs == "gradients" else 1)

    def pursues(self) -> bool:
        return not self.minimises

    def rank(self, logits: Array, problem: Problem) -> Array:
        """Orders points: the lowest is kept. It must be negative just where the goal is met."""
        return problem.goal.margin(logits)

    def summary(self, state: State) -> Array:
        """An array for the strategy that started the job, from its last state."""
        return jnp.zeros(())

    def circles(self, state: State) -> Any:
        """Whether, on a deterministic model, only points that were tried before can follow."""
        return False

    def relaxation(self, state: State, problem: Problem) -> Relaxation | None:
        """Asks for a smoothed backward pass. The forward pass is always the model's own."""
        return None


class Walker(Attack[Array]):
    """An attack whose whole state is one point, which starts at the input."""

    def start(self, problem: Problem, key: Array) -> Array:
        return problem.x

    def ask(self, state: Array, problem: Problem) -> Array:
        return state[None]


def require_between(name: str, value: object, low: float, high: float = float("inf")) -> None:
    """Refuses a setting that is not a number above `low` and up to `high`."""
    if isinstance(value, bool | str) or not (np.isscalar(value) and low < value <= high):  # type: ignore[operator]
        limit = f" and at most {high:g}" if np.isfinite(high) else ""
        raise InputError(f"{name} must be a number above {low:g}{limit}, not {value!r}.")
