"""One step of an attack on every slot, as pure functions for JAX to compile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from advbench.attacks.base import Answer, Attack, Problem
from advbench.keys import key_at
from advbench.models.model import Function
from advbench.models.rewrite import rewritten


class Record(NamedTuple):
    """What the engine remembers of one run of an attack on one example."""

    point: Any  # the best that was asked for
    margin: Any  # its rank: negative if it meets the goal
    steps: Any
    broken: Any  # it met the goal by more than rounding or noise explains
    faulty: Any  # the model returned NaN or an infinite gradient
    moved: Any  # some gradient was not zero
    distance: Any  # for an attack that minimises, that of `point` if it meets the goal
    first: Any  # the steps up to the first break, or 0
    summary: Any


class Slots(NamedTuple):
    """The state that stays on the device. Every leaf has one row per slot."""

    state: Any
    record: Record
    active: Any


class Rules(NamedTuple):
    """When to retire a slot. They are arguments of the step, so changing them compiles nothing."""

    stop_early: Any = np.False_
    rounding: Any = np.float32(0)  # error of a logit, relative to the largest
    noise: Any = np.float32(0)  # error of a margin, for a random model
    fitted: Any = None  # the parameters of the program's lens


class Lens(Protocol):
    """Shows an attack another goal as two classes, of which the first leads by `cost`."""

    @property
    def features(self) -> int:
        """How many of the model's features it reads: all, or 0."""

    def cost(self, fitted: Any, columns: Array, problem: Problem) -> Array:
        """For one point, from its logits and features side by side."""


@dataclass(frozen=True)
class Program:
    """An attack and a model function: all that decides which code is compiled."""

    attack: Attack[Any]
    function: Function
    draws: int = 1  # a random model is averaged over this many passes per point
    steps_per_call: int = 1
    lens: Lens | None = None

    @property
    def features(self) -> int:
        return 0 if self.lens is None else self.lens.features

    def raw(self, outputs: tuple[Any, Any]) -> Any:
        """The model's scores, and beside them its features if the lens reads them."""
        return (
            outputs[0].__array_namespace__().concat(outputs, axis=1)
            if self.features
            else outputs[0]
        )

    def columns(self, raw: Any) -> Any:
        """The same with logits for scores."""
        cut = raw.shape[1] - self.features
        return self.raw((self.function.logits(raw[:, :cut]), raw[:, cut:]))

    def shown(self, columns: Array, problems: Problem, rules: Rules) -> Array:
        """The logits that the attack is told, from `[slots, points, draws, columns]`."""
        columns = columns.mean(axis=2)
        if self.lens is None:
            return columns
        per_point = jax.vmap(self.lens.cost, (None, 0, None))
        cost = jax.vmap(per_point, (None, 0, 0))(rules.fitted, columns, problems)
        return jnp.stack([cost, jnp.zeros_like(cost)], axis=-1)

    def start(self, problems: Problem) -> Slots:
        def one(problem: Problem) -> Slots:
            state = self.attack.start(problem, key_at(problem.seed, problem.round, 0))
            far, none, summary = np.float32(np.inf), np.int32(0), self.attack.summary(state)
            record = Record(problem.x, far, none, False, False, False, far, none, summary)
            return Slots(state, record, True)

        return jax.vmap(one)(problems)

    def refill(self, slots: Slots, problems: Problem, fresh: Array) -> tuple[Slots, Problem]:
        """Starts the `fresh` slots anew. `problems` comes back as arrays on the device."""
        return jax.vmap(_choose)(fresh, self.start(problems), slots), problems

    def placed(self, slots: Slots, problems: Problem) -> Array:
        """The points to evaluate, as the model takes them: `[slots, points, *shape]`."""
        points = jax.vmap(self.attack.ask)(slots.state, problems)
        return jax.vmap(jax.vmap(Problem.place, (None, 0)))(problems, points)

    def tell(
        self, slots: Slots, problems: Problem, rules: Rules, logits: Array, gradients: Any = None
    ) -> Slots:
        one = jax.vmap(self._tell_one, (0, 0, None, 0, 0))
        return one(slots, problems, rules, logits, gradients)

    def step(self, slots: Slots, problems: Problem, rules: Rules, params: Any) -> Slots:
        """Model, gradient, update and bookkeeping for a JAX model."""

        def once(slots: Slots) -> Slots:
            return self.tell(
                slots, problems, rules, *self._evaluate(slots, problems, rules, params)
            )

        if self.steps_per_call == 1:
            return once(slots)
        return lax.fori_loop(0, self.steps_per_call, lambda _, slots: once(slots), slots)

    def cotangents(self, logits: Array, slots: Slots, problems: Problem) -> Array:
        """The objective's derivative by the logits, `[slots, points, *objective, classes]`."""
        per_point = jax.vmap(jax.jacrev(self.attack.objective), (0, None, None))
        return jax.vmap(per_point)(logits, slots.state, problems)

    def _evaluate(
        self, slots: Slots, problems: Problem, rules: Rules, params: Any
    ) -> tuple[Array, Any]:
        points = self.placed(slots, problems)
        logits_at = self._model(slots, problems, rules, params, points.shape[1])
        if self.attack.needs != "gradients":
            return logits_at(points), None
        logits, pull_back = jax.vjp(logits_at, points)
        cotangents = self.cotangents(logits, slots, problems)
        if cotangents.ndim == logits.ndim:
            return logits, pull_back(cotangents)[0]
        return logits, jnp.stack([pull_back(one)[0] for one in jnp.unstack(cotangents, axis=2)], 2)

    def _model(
        self, slots: Slots, problems: Problem, rules: Rules, params: Any, points: int
    ) -> Callable[[Array], Array]:
        """The model as a function from `[slots, points, *shape]` to `[slots, points, classes]`."""
        function, rows = self.function, points * self.draws
        keys = None
        if function.keyed:
            draw = jax.vmap(model_keys, (0, 0, 0, None))
            keys = draw(problems.seed, problems.round, slots.record.steps, rows).ravel()
        relaxation = jax.vmap(self.attack.relaxation)(slots.state, problems)
        relaxation = jax.tree.map(lambda value: jnp.repeat(value, rows), relaxation)

        def forward(x: Array) -> Array:
            return self.raw(function.raw(params, x, keys))

        def logits_at(batch: Array) -> Array:
            x = jnp.repeat(lax.collapse(batch, 0, 2), self.draws, axis=0)
            columns = self.columns(rewritten(forward, x, relaxation))
            return self.shown(columns.reshape(len(batch), points, self.draws, -1), problems, rules)

        return logits_at

    def _tell_one(
        self, slot: Slots, problem: Problem, rules: Rules, logits: Array, gradients: Any
    ) -> Slots:
        attack, old = self.attack, slot.record
        faulty, moved = jnp.isnan(logits).any(), jnp.array(True)
        if gradients is not None:
            if problem.anchor is not None:
                unit = problem.anchor.unit
                gradients = jnp.where(unit > 0, gradients * unit, 0)
            steepest = jnp.where(jnp.isnan(gradients), jnp.inf, jnp.abs(gradients)).max()
            faulty, moved = faulty | jnp.isinf(steepest), steepest > 0
            gradients = jnp.where(jnp.isnan(gradients), 0, jnp.clip(gradients, -1e30, 1e30))

        points = attack.ask(slot.state, problem)
        margins = jax.vmap(attack.rank, (0, None))(logits, problem)
        usable = ~jnp.isnan(logits).any(axis=1) & ~jnp.isnan(margins)
        if attack.strays and not attack.minimises:
            usable &= jax.vmap(problem.threat.contains, (None, 0))(problem.x, points)
        margins = jnp.where(usable, margins, jnp.inf)
        doubt = (
            rules.rounding * jnp.where(jnp.isinf(logits), 0, jnp.abs(logits)).max() + rules.noise
        )
        best = margins.argmin() if len(points) > 1 else 0
        # Under noise the lowest margin is a lucky draw, so a later point wins a near tie.
        better, broken = margins[best] < old.margin + rules.noise, margins[best] < -doubt
        distance = old.distance
        if attack.minimises:
            sizes = jax.vmap(problem.threat.size)(points - problem.x)
            sizes = jnp.where(margins < -doubt, sizes, jnp.inf)
            best = jnp.where(broken, sizes.argmin(), best) if len(points) > 1 else 0
            better = (sizes[best] < old.distance) | better & jnp.isinf(old.distance)
            distance, broken = sizes[best], sizes[best] <= problem.threat.radius
        better &= slot.active
        broken, steps = jnp.where(better, broken, old.broken), old.steps + slot.active
        key = key_at(problem.seed, problem.round, old.steps + 1)
        state, over = attack.tell(
            slot.state, Answer(old.steps, logits, gradients, doubt), problem, key
        )
        state = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), state, slot.state)
        record = Record(
            point=jnp.where(better, points[best], old.point),
            margin=jnp.where(better, margins[best], old.margin),
            steps=steps,
            broken=broken,
            faulty=old.faulty | slot.active & faulty,
            moved=old.moved | slot.active & moved,
            distance=jnp.where(better, distance, old.distance),
            first=jnp.where(broken & (old.first == 0), steps, old.first),
            summary=jnp.where(slot.active, attack.summary(state), old.summary),
        )
        decided = record.broken | attack.circles(state) & (self.draws == 1)
        retired = over | rules.stop_early & decided
        return Slots(state, record, slot.active & jnp.logical_not(retired))


def model_keys(seed: Array, round: Any, step: Array, count: int) -> Array:
    """Keys for a random model. They are JAX's usual kind, which any user code accepts."""
    key = jax.random.fold_in(key_at(seed, round, step), 1)
    bits = jax.random.bits(key, (count, 2), np.uint32)
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


def _choose(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(condition, new, old), new, old)
