"""The data behind the plot of a regression."""

from typing import NamedTuple

import numpy as np

from advbench.data.inputs import evenly

_DOTS, _STEPS = 1500, 40


class Scatter(NamedTuple):
    """Places run from 0 to 1. A target beyond the axis is drawn on its edge."""

    across: str
    ticks: np.ndarray  # [5, 2]: the values along both axes
    kept: np.ndarray  # [dots, 2]
    dropped: np.ndarray
    lines: dict[str, np.ndarray]  # each fit's and each edge's median, over rows that lie close


def scatter(across: str, x: np.ndarray, table: dict[str, np.ndarray]) -> Scatter:
    ends = np.quantile(np.c_[x, table["target"]], [0.002, 0.998], axis=0)
    groups = np.array_split(np.argsort(x), min(_STEPS, len(x) // 5))

    def placed(points: np.ndarray) -> np.ndarray:
        return ((points - ends[0]) / np.maximum(ends[1] - ends[0], 1e-300)).clip(0, 1)

    lines = {
        name: placed(
            np.array([np.median(np.c_[x[rows], table[name][rows]], axis=0) for rows in groups])
        )
        for name in ("lower", "upper", "plain", "trimmed")
    }
    shown = evenly(len(x), _DOTS)
    dots, dropped = placed(np.c_[x, table["target"]][shown]), table["dropped"][shown]
    grain = 10 ** np.floor(np.log10(np.maximum(ends[1] - ends[0], 1e-300)) - 2)
    ticks = np.round(np.linspace(ends[0], ends[1], 5) / grain) * grain + 0.0
    return Scatter(across, ticks, dots[~dropped], dots[dropped], lines)
