"""Fooling images (Nguyen, Yosinski and Clune 2015): from noise to a confident prediction."""

import math
from dataclasses import dataclass

from jax import Array

from advbench.attacks.base import Problem
from advbench.attacks.bim import BIM
from advbench.attacks.coordinate import Coordinate


def _shortfall(confidence: float, logits: Array, problem: Problem) -> Array:
    """Negative once the target's odds are twice those asked for, which leaves room for rounding."""
    return problem.goal.loss(logits) + math.log(2 * confidence / (1 - confidence))


@dataclass(frozen=True)
class Ascent(BIM):
    """Signed gradient steps up the target's probability."""

    confidence: float = 0.99

    def rank(self, logits: Array, problem: Problem) -> Array:
        return _shortfall(self.confidence, logits, problem)


@dataclass(frozen=True)
class Evolution(Coordinate):
    """The paper's direct encoding: children redraw single pixels, and the fittest lives on."""

    confidence: float = 0.99

    def rank(self, logits: Array, problem: Problem) -> Array:
        return _shortfall(self.confidence, logits, problem)
