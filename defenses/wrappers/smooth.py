"""Randomized smoothing (Cohen, Rosenfeld and Kolter 2019)."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from advbench.attacks.base import require_between
from advbench.defenses.wrappers.base import Wrapper
from advbench.errors import require_count


@dataclass(frozen=True)
class Smooth(Wrapper):
    """A new model, which predicts the class that most often wins under Gaussian noise.

    A certificate takes `samples` noisy copies, and is wrong with a probability of at most `alpha`.
    """

    name = "smooth"
    random = True
    images_only = False

    sigma: float = 0.25
    samples: int = 1000
    alpha: float = 0.001

    def __post_init__(self) -> None:
        require_between("sigma", self.sigma, 0)
        require_count("samples", self.samples)
        require_between("alpha", self.alpha, 0, 0.5)

    def __call__(self, x: Array, key: Any) -> Array:
        return x + self.sigma * jax.random.normal(key, x.shape, x.dtype)


def certified_radius(hits: np.ndarray, smooth: Smooth) -> np.ndarray:
    """From the votes for the class, by Clopper and Pearson's bound. 0 is an abstention."""
    from scipy.special import betaincinv, ndtri

    least = np.where(
        hits > 0, betaincinv(np.maximum(hits, 1), smooth.samples - hits + 1, smooth.alpha), 0
    )
    return smooth.sigma * ndtri(np.maximum(least, 0.5))
