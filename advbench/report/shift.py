"""Accuracy and calibration by the severity of the corruptions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from advbench.store.results import Result, Run


class Panel(NamedTuple):
    """Box plots over the corruptions."""

    title: str
    boxes: dict[int, np.ndarray]  # by severity, 0 for clean: the least, the quartiles, the most
    top: float  # of the axis


def panels(run: Run) -> list[Panel]:
    made = [Panel("accuracy", _boxes(run, lambda result: result.accuracy), 1.0)]
    errors = {
        title: _boxes(run, lambda result, field=field: getattr(result, field).ece)
        for field, title in (("calibration", "ECE"), ("tempered", "ECE after temperature scaling"))
        if getattr(run.clean, field) is not None
    }
    worst = max((box[-1] for boxes in errors.values() for box in boxes.values()), default=0)
    return made + [
        Panel(title, boxes, max(np.ceil(5 * worst), 1) / 5) for title, boxes in errors.items()
    ]


def by_corruption(run: Run) -> dict[str, dict[int, Result]]:
    rows: dict[str, dict[int, Result]] = {}
    for (name, severity), result in run.corrupted.items():
        rows.setdefault(name.replace("_", " "), {})[severity] = result
    return rows


def _boxes(run: Run, measure: Callable[..., Any]) -> dict[int, np.ndarray]:
    values = {0: [measure(run.clean)]}
    for (_, severity), result in run.corrupted.items():
        values.setdefault(severity, []).append(measure(result))
    return {key: np.quantile(one, np.linspace(0, 1, 5)) for key, one in sorted(values.items())}
