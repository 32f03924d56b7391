"""A local search over single features, for tables. It sees only scores."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import OVERHEAD_QUERIES, Answer, Attack, Problem
from advbench.attacks.windows import signs
from advbench.errors import require_count

CHILDREN = 16


class Brood(NamedTuple):
    """All are changes to the input. Children are projected when they are asked for."""

    parent: Array
    cost: Array
    children: Array  # [CHILDREN, *shape]
    stalled: Array  # generations since the cost fell


@dataclass(frozen=True)
class Coordinate(Attack[Brood]):
    """Redraws a few features of the best point in each of 16 children, and keeps the best child.

    Neighbouring columns are unrelated, so Square's windows do not suit a table, and trees have
    plateaus and optima inside the ball. So features are drawn singly, ties are accepted, values
    may lie between the edges, and a stalled search starts afresh. One child joins all the changes
    that helped in the generation before.
    """

    name = "coordinate"
    needs = "scores"
    norms = ("linf", "l2", "l1", "l0")

    queries: int = 5000

    def __post_init__(self) -> None:
        require_count("queries", self.queries, CHILDREN + OVERHEAD_QUERIES)

    def start(self, problem: Problem, key: Array) -> Brood:
        nothing = jnp.zeros_like(problem.x)
        cost = problem.goal.cost(problem.logits)
        return Brood(nothing, cost, _mutants(nothing, problem, key), jnp.array(0))

    def ask(self, state: Brood, problem: Problem) -> Array:
        return jax.vmap(problem.threat.project, (None, 0))(problem.x, problem.x + state.children)

    def tell(
        self, state: Brood, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Brood, Array]:
        x, threat = problem.x, problem.threat
        costs = jnp.nan_to_num(jax.vmap(problem.goal.cost)(answer.logits), nan=jnp.inf)
        best = costs.argmin()
        taken = costs[best] <= state.cost
        parent = jnp.where(taken, self.ask(state, problem)[best] - x, state.parent)
        stalled = jnp.where(costs[best] < state.cost - 1e-4, 0, state.stalled + 1)

        gains = (state.cost - costs).reshape(-1, *[1] * x.ndim) * (state.children != state.parent)
        helpers = jnp.take_along_axis(state.children, gains.argmax(axis=0)[None], axis=0)[0]
        joined = jnp.where(gains.max(axis=0) > 0, helpers, state.parent)

        breeding, restarting = jax.random.split(key)
        afresh = stalled > 4 + 4 * _free(problem).sum() / CHILDREN
        elsewhere = threat.furthest(x, jax.random.uniform(restarting, x.shape, x.dtype, -1)) - x
        parent = jnp.where(afresh, elsewhere, parent)
        cost = jnp.where(afresh, 1e30, jnp.minimum(costs[best], state.cost))
        children = _mutants(parent, problem, breeding)
        merges = ~afresh & (state.cost < 1e30) & ((costs < state.cost).sum() > 1)
        children = children.at[-1].set(jnp.where(merges, joined, children[-1]))
        over = (answer.step + 2) * CHILDREN > self.queries - OVERHEAD_QUERIES
        return Brood(parent, cost, children, stalled * ~afresh), over


def _free(problem: Problem) -> Array:
    return jnp.less(*problem.threat.edges(problem.x))


def _mutants(parent: Array, problem: Problem, key: Array) -> Array:
    x, threat, free = problem.x, problem.threat, _free(problem)
    low, high = (edge - x for edge in threat.edges(x))

    def mutant(key: Array) -> Array:
        counting, drawing = jax.random.split(key)
        breadth, length = jax.random.uniform(counting, (2,), x.dtype)
        place, kind, value = jax.random.uniform(drawing, (3, *x.shape), x.dtype)
        # Mostly one or two features, and now and then most of them.
        count = jnp.maximum(free.sum(), 1) ** breadth**3
        place = jnp.where(free, place, 2)
        chosen = place <= jnp.maximum(place.min(), (count - 1) / jnp.maximum(free.sum(), 1))
        if threat.norm in ("linf", "l0"):
            across = jnp.where((parent - low) * value > (high - parent) * (1 - value), low, high)
            drawn = jnp.where(kind < 0.7, across, low + (kind - 0.7) / 0.3 * (high - low))
        else:
            reach = 2 * threat.radius * 0.03**length * threat.even_share(count)
            drawn = jnp.where(kind < 0.9, parent + reach * signs(value), 0).clip(low, high)
        if threat.norm == "l0":  # A full ball must give up a feature to take one.
            used = jnp.where((parent != 0) & ~chosen, value, 2)
            full = threat.size(jnp.where(chosen, drawn, parent)) > threat.radius
            return jnp.where(chosen, drawn, jnp.where(full & (used == used.min()), 0, parent))
        return jnp.where(chosen, drawn, parent)

    return jax.vmap(mutant)(jax.random.split(key, CHILDREN))
