"""The main job: attack a model, check the results, and score every set."""

from advbench.evaluation.api import evaluate

__all__ = ["evaluate"]
