"""Training under Gaussian noise, for randomized smoothing (Cohen et al. 2019)."""

from dataclasses import dataclass

import numpy as np

from advbench.attacks.base import require_between
from advbench.defenses.training.base import Lesson, Prepare, Recipe


@dataclass(frozen=True)
class Noise(Recipe):
    """The noise is not clipped to the box."""

    name = "noise"

    sigma: float = 0.25

    def __post_init__(self) -> None:
        require_between("sigma", self.sigma, 0)

    def preparation(self, lesson: Lesson) -> Prepare:
        return lambda params, batch: batch._replace(
            x=batch.x
            + np.float32(self.sigma) * batch.random.standard_normal(batch.x.shape, np.float32)
        )
