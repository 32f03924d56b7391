"""The main job: attack a model, check the results, and score every set."""

from advbench.evaluation.job import evaluate

__all__ = ["evaluate"]
