"""Training recipes, and the one loop that runs them."""

from advbench.defenses.training.loop import fit
from advbench.defenses.training.recipes import RECIPES

__all__ = ["RECIPES", "fit"]
