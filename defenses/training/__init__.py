"""Training recipes, and the one loop that runs them."""

from advbench.defenses.training import (  # noqa: F401  (importing registers them)
    adversarial,
    density,
    distillation,
    ensemble,
    exposure,
    fast,
    interval,
    noise,
    rbf_head,
    rotation,
    trades,
    vos,
)
from advbench.defenses.training.base import RECIPES, Batch, Lesson, Recipe
from advbench.defenses.training.loop import Schedule, fit

__all__ = ["RECIPES", "Batch", "Lesson", "Recipe", "Schedule", "fit"]
