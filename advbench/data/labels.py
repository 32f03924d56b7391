"""Labels as users give them, and as indices among a model's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from advbench.errors import InputError, plain, some


def one_each(y: Any, count: int, name: str = "y") -> np.ndarray:
    """One label per example: a number, or a class's name."""
    if y is None:
        raise InputError(
            f"{name} is missing. Give one class per example: in an .npz file as labels or y, in a "
            "table as the column that the label option names, for images as class folders."
        )
    try:
        y = np.asarray(y.detach().cpu() if hasattr(y, "detach") else y)
    except ValueError:
        raise InputError(f"The rows of {name} differ in shape. Give one class each.") from None
    if y.shape not in ((count,), (count, 1)):
        hint = " For one-hot rows, take argmax(axis=1)." if y.ndim == 2 and len(y) == count else ""
        raise InputError(
            f"{name} has shape {y.shape}, for {count} examples. Give one class index each." + hint
        )
    y = y.reshape(count)
    y = np.array(y.tolist()) if y.dtype.kind == "O" else y
    return y.astype(str) if y.dtype.kind == "S" else y


def checked_labels(y: Any, count: int, classes: int | None = None, name: str = "y") -> np.ndarray:
    """One class index per example."""
    y = one_each(y, count, name)
    if y.dtype.kind not in "biuf" or not (np.isfinite(y).all() and (y == np.floor(y)).all()):
        raise InputError(f"{name} must hold whole numbers: each class's index among the outputs.")
    highest = (classes or 2**20) - 1
    if y.min() < 0 or y.max() > highest:
        raise InputError(
            f"{name} runs from {y.min():.0f} to {y.max():.0f}, but the classes are 0 to {highest}. "
            "Give each class as its index among the model's outputs, or name the outputs in order "
            "with the classes option."
        )
    return y.astype(np.int64)


def is_named(y: np.ndarray) -> bool:
    return y.dtype.kind == "U"


def label_text(value: Any) -> str:
    """How a label is spelled when it is looked up: 1, 1.0, "01" and True are one class."""
    text = plain(value)
    text = {"true": "1", "false": "0"}.get(text, text)
    try:
        return f"{float(text):.15g}"
    except ValueError:
        return text


def looked_up(y: np.ndarray, names: Sequence[str], name: str = "y") -> np.ndarray:
    """The place of each label in `names`. An exact spelling goes before a loose one."""
    values, inverse = np.unique(y, return_inverse=True)
    loose: dict[str, list[int]] = {}
    for index, known in enumerate(names):
        loose.setdefault(label_text(known), []).append(index)

    def places(value: Any) -> list[int]:
        close = loose.get(label_text(value), [])
        return [index for index in close if names[index] == value] or close

    found = {value: places(value) for value in values.tolist()}
    if absent := [value for value, indices in found.items() if not indices]:
        raise InputError(
            f"{name} has the class(es) {some(absent)}, but the model's are {some(names)}. Rename "
            "or remove those, or name the model's outputs in order with the classes option."
        )
    for value, indices in found.items():
        if len(indices) > 1:
            raise InputError(f"The classes {indices} are all named {value!r}. Give the index.")
    return np.array([indices[0] for indices in found.values()], np.int64)[inverse]
