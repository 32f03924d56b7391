"""Softmax arithmetic that stays exact next to a probability of 1, for NumPy and for JAX."""

from typing import Any

import numpy as np


def log_softmax(logits: Any) -> Any:
    """Log-probabilities along the last axis. NumPy's are in double precision."""
    top, below = _below_top(logits)
    return logits - top[..., None] - below[..., None]


def logsumexp(logits: Any) -> Any:
    top, below = _below_top(logits)
    return top + below


def is_top(logits: Any) -> Any:
    """Marks the predicted class."""
    return np.arange(logits.shape[-1]) == logits.argmax(axis=-1)[..., None]


def _below_top(logits: Any) -> tuple[Any, Any]:
    """The greatest logit, and log(1 + the others' share)."""
    arrays, first = logits.__array_namespace__(), is_top(logits)
    logits = logits.astype(np.float64) if arrays is np else logits
    top = arrays.where(first, logits, 0).sum(axis=-1)
    others = arrays.where(first, 0, arrays.exp(logits - top[..., None]))
    return top, arrays.log1p(others.sum(axis=-1))
