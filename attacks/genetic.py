"""A genetic algorithm that sees only scores (after Vidnerová and Neruda 2016, 2020)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import OVERHEAD_QUERIES, Answer, Attack, Problem, require_between
from advbench.attacks.windows import image_shape, repaint, stripes
from advbench.errors import require_count


class Population(NamedTuple):
    parents: Array  # [population, *shape]
    costs: Array  # [population]
    children: Array  # [children, *shape], waiting for their scores


@dataclass(frozen=True)
class Genetic(Attack[Population]):
    """Tournament selection, two-point crossover and mutation, within `queries` per example.

    A genome is a direction, and stands for the allowed point furthest along it. Each generation
    breeds `children`, and the best `population` of parents and children live on. A mutation
    repaints a window that shrinks with time; under ℓ0 it swaps a few features instead. Small
    populations break the most per query. `Vidnerova` holds the paper's settings.
    """

    name = "genetic"
    needs = "scores"
    norms = ("linf", "l2", "l0")

    queries: int = 1000
    population: int = 2
    children: int = 1
    tournament: int = 5
    crossover: float = 0.2

    def __post_init__(self) -> None:
        for name in ("population", "children", "tournament"):
            require_count(name, getattr(self, name))
        require_count("queries", self.queries, self.children + OVERHEAD_QUERIES)
        if self.crossover != 0:
            require_between("crossover", self.crossover, 0, 1)

    def start(self, problem: Problem, key: Array) -> Population:
        keys = jax.random.split(key, self.children)
        children = jax.vmap(lambda key: self._found(problem, key))(keys)
        parents = jnp.broadcast_to(children[0], (self.population, *problem.x.shape))
        return Population(parents, jnp.full(self.population, jnp.inf, parents.dtype), children)

    def ask(self, state: Population, problem: Problem) -> Array:
        return jax.vmap(lambda genome: self._express(genome, problem))(state.children)

    def tell(
        self, state: Population, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Population, Array]:
        costs = jax.vmap(self._cost, (0, 0, None))(state.children, answer.logits, problem)
        parents, costs = self._survivors(state, jnp.nan_to_num(costs, nan=jnp.inf))
        spent = (answer.step + 1) * self.children

        def breed(key: Array) -> Array:
            selecting, crossing, mutating = jax.random.split(key, 3)
            entrants = (jax.random.uniform(selecting, (2, self.tournament)) * len(costs)).astype(
                int
            )
            mother, father = (parents[row[costs[row].argmin()]] for row in entrants)
            return self._mutate(self._cross(mother, father, crossing), spent, problem, mutating)

        children = jax.vmap(breed)(jax.random.split(key, self.children))
        over = spent + self.children > self.queries - OVERHEAD_QUERIES
        return Population(parents, costs, children), over

    def _cross(self, mother: Array, father: Array, key: Array) -> Array:
        chance, first, second = jax.random.uniform(key, (3,))
        place = jnp.arange(mother.size).reshape(mother.shape) / mother.size
        between = (place < first) != (place < second)
        return jnp.where(between & (chance < self.crossover), father, mother)

    def _survivors(self, state: Population, costs: Array) -> tuple[Array, Array]:
        # Children come first and so win ties, which lets the search drift across a plateau.
        costs = jnp.concatenate([costs, state.costs])
        kept = jnp.argsort(costs)[: self.population]
        return jnp.concatenate([state.children, state.parents])[kept], costs[kept]

    def _found(self, problem: Problem, key: Array) -> Array:
        x = problem.x
        if problem.threat.norm == "l0":
            return jax.random.uniform(key, x.shape, x.dtype, -1)
        return stripes(x, key)

    def _express(self, genome: Array, problem: Problem) -> Array:
        return problem.threat.furthest(problem.x, genome)

    def _cost(self, genome: Array, logits: Array, problem: Problem) -> Array:
        return problem.goal.cost(logits)

    def _mutate(self, genome: Array, spent: Array, problem: Problem, key: Array) -> Array:
        share = jnp.minimum(0.3, 3 / (spent + 1))
        if problem.threat.norm == "l0":
            draws = jax.random.uniform(key, (2, *genome.shape), genome.dtype)
            rate = jnp.maximum(share, 1 / jnp.maximum(problem.threat.radius, 1))
            return jnp.where(draws[0] < rate, 2 * draws[1] - 1, genome)
        channels = image_shape(genome.shape)[2]
        return repaint(genome, share, jax.random.uniform(key, (2 + channels,), genome.dtype))


@dataclass(frozen=True)
class Vidnerova(Genetic):
    """The genetic algorithm with Vidnerová and Neruda's settings.

    A genome is a whole image that starts as noise, and children replace all their parents. Unlike
    theirs, every image is projected onto ball and box. Their 5,000 generations are 250,000
    queries; the default here is a tenth of that.
    """

    name = "vidnerova"

    queries: int = 25_000
    population: int = 50
    children: int = 50
    tournament: int = 3
    crossover: float = 0.6

    def _survivors(self, state: Population, costs: Array) -> tuple[Array, Array]:
        return super()._survivors(state._replace(costs=jnp.full_like(state.costs, jnp.inf)), costs)

    def _found(self, problem: Problem, key: Array) -> Array:
        x, threat = problem.x, problem.threat
        return threat.project(
            x, jax.random.uniform(key, x.shape, x.dtype, threat.lower, threat.upper)
        )

    def _express(self, genome: Array, problem: Problem) -> Array:
        return genome

    def _cost(self, genome: Array, logits: Array, problem: Problem) -> Array:
        label, target = problem.goal
        if target is None:
            target = jnp.where(jnp.arange(logits.size) == label, -jnp.inf, problem.logits).argmax()
        miss = jax.nn.softmax(logits) - jax.nn.one_hot(target, logits.size, dtype=logits.dtype)
        return (jnp.linalg.norm((genome - problem.x).ravel()) + jnp.linalg.norm(miss)) / 2

    def _mutate(self, genome: Array, spent: Array, problem: Problem, key: Array) -> Array:
        threat = problem.threat
        individual, pixels, noise = jax.random.split(key, 3)
        hit = jax.random.bernoulli(individual, 0.1) & jax.random.bernoulli(
            pixels, 0.05, genome.shape
        )
        shift = (
            0.1 * (threat.upper - threat.lower) * jax.random.normal(noise, hit.shape, genome.dtype)
        )
        return threat.project(problem.x, jnp.where(hit, genome + shift, genome))
