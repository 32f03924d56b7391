"""The weights that training starts from, drawn in NumPy: JAX would compile a sampler per shape."""

import math
from typing import Any

import numpy as np

from advbench.defenses.training.base import Lesson
from advbench.models.weights import named, with_weights


def initial_weights(lesson: Lesson, generator: np.random.Generator) -> Any:
    model = lesson.model
    weights = {
        name: _drawn(name, leaf.shape, generator) for name, leaf in named(model.params).items()
    }
    for name in [name for name in weights if name.endswith("centres")]:
        count, prefix = len(weights[name]), name.removesuffix("centres")
        if prefix == "units.":  # They sit on probabilities, and start with the paper's β of 2.
            centres = generator.dirichlet(np.full(lesson.classes, 0.1), count)
            width = 0.5**0.5
        else:  # They start on examples, a little narrower than those lie apart.
            rows = generator.choice(len(lesson.inputs), count, replace=count > len(lesson.inputs))
            centres = lesson.inputs.read(rows).reshape(count, -1)
            width = math.sqrt(centres.var(axis=0).sum()) or 1
        weights |= {name: centres, f"{prefix}log_widths": np.full(count, math.log(width))}
    if lesson.earlier is not None:
        below = {f"body.{name}": leaf for name, leaf in named(lesson.earlier.params).items()}
        weights |= {name: np.asarray(leaf) for name, leaf in below.items() if name in weights}
    return with_weights(model, weights, "The initial weights").params


def _drawn(name: str, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """LeCun's. A flow's couplings start as the identity."""
    if name.endswith("kernel") and not name.endswith("change.kernel"):
        return generator.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]))
    return np.full(shape, name.endswith(("scale", "var")), np.float32)
