"""Passes over data that nobody attacks: the clean set, the fitting set and outliers."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import numpy as np

from advbench.data import Data, Inputs, checked_labels
from advbench.engine import Engine, Outputs
from advbench.errors import InputError
from advbench.evaluation.scoring import Scoring
from advbench.goal import Goal
from advbench.models import Model


def clean_pass(engine: Engine, inputs: Inputs, features: bool) -> Outputs:
    """Reads, and so checks, every example before any attack starts."""
    parts: list[Outputs] = []
    for ids in inputs.blocks():
        x = inputs.read(ids)
        outputs = engine.predict(x, ids) if parts else engine.first_pass(x)
        parts.append(
            _finite(outputs, ids, "x")._replace(features=outputs.features if features else None)
        )
    return Outputs.joined(parts)


def fit_detectors(
    engine: Engine,
    inputs: Inputs,
    clean: Outputs,
    labels: np.ndarray,
    fit: tuple[Inputs, Any] | None,
) -> Scoring:
    """Examples that the fitting set shares with the clean set are left out of it."""
    if fit is None:
        return Scoring(clean, labels, cross=True)
    source, given = fit
    given = checked_labels(given, len(source), clean.logits.shape[1], "The labels of fit_data")
    scored = {digest for ids in inputs.blocks() for digest in _digests(inputs.read(ids))}
    parts = []
    for ids in source.blocks():
        x = source.read(ids)
        apart = np.array([digest not in scored for digest in _digests(x)])
        if apart.any():
            ids = ids[apart]
            parts.append((_finite(engine.predict(x[apart], ids), ids, "fit_data"), given[ids]))
    if not parts:
        raise InputError(
            "Every example of fit_data is also being scored. Give other examples, such as the "
            "training set, or leave it out to cross-fit."
        )
    outputs, labels = Outputs.joined(parts)
    return Scoring(outputs, labels, cross=False)


def companion(x: Any, name: str, like: Inputs, engine: Engine) -> Inputs:
    """Another set for the same model."""
    inputs = Inputs(
        x.x if isinstance(x, Data) else x, engine.threat.lower, engine.threat.upper, name
    )
    if inputs.shape != like.shape:
        raise InputError(
            f"The examples of {name} have shape {inputs.shape}, but those under attack have "
            f"{like.shape}. Bring both to one shape."
        )
    return inputs


def checked_goal(y: np.ndarray, target: Any, model: Model, classes: int) -> Goal:
    """`target` is a class's index or name, or one index per example."""
    labels = checked_labels(y, len(y), classes)
    if target is None:
        return Goal(labels)
    if isinstance(target, str):
        target = model.class_index(target)
    each = np.full(len(y), target) if np.ndim(target) == 0 else target
    return Goal(labels, checked_labels(each, len(y), classes, "target"))


def _finite(outputs: Outputs, ids: np.ndarray, name: str) -> Outputs:
    bad = ~np.isfinite(outputs.logits.max(axis=1))
    if outputs.features is not None:
        bad |= ~np.isfinite(outputs.features).all(axis=1)
    if bad.any():
        raise InputError(
            f"The model returns NaN or infinity for example {ids[bad][0]} of {name}. "
            "Check its weights, and any division, root or logarithm in it."
        )
    return outputs


def _digests(x: np.ndarray) -> Iterator[bytes]:
    return (blake2b(row.tobytes(), digest_size=12).digest() for row in x)
