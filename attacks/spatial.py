"""The worst turn and shift on a grid (Engstrom et al. 2019)."""

from dataclasses import dataclass
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.attacks.base import Answer, Attack, Problem
from advbench.errors import InputError, require_count


@dataclass(frozen=True)
class Spatial(Attack[Array]):
    """Tries `angles` turns, each with `shifts` steps down and as many across, the boldest first.

    A point is an angle and two shifts, each as a share of what the threat allows.
    """

    name = "spatial"
    needs = "labels"
    norms = ("spatial",)

    angles: int = 9
    shifts: int = 5

    def __post_init__(self) -> None:
        require_count("angles", self.angles)
        require_count("shifts", self.shifts)
        if self.queries > 10**6:
            raise InputError("The grid has over a million points. Lower angles or shifts.")

    @property
    def queries(self) -> int:
        return self.angles * self.shifts**2

    def start(self, problem: Problem, key: Array) -> Array:
        return jnp.array(0)

    def ask(self, state: Array, problem: Problem) -> Array:
        angles, shifts = (np.linspace(-1, 1, n) * (n > 1) for n in (self.angles, self.shifts))
        grid = np.array(list(product(angles, shifts, shifts)), np.float32)
        return jnp.asarray(grid[np.argsort(-np.abs(grid).sum(axis=1), kind="stable")])[state][None]

    def tell(
        self, state: Array, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Array, Array]:
        return jnp.minimum(state + 1, self.queries - 1), state + 1 >= self.queries
