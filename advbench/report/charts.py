"""The data behind the report's line charts, and its comparison of attackers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from advbench.report.wording import number
from advbench.store.results import Result, Run

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1b2430", "#8a94a0")
_POINTS = 201


class Line(NamedTuple):
    name: str
    colour: str
    dashed: bool
    heights: np.ndarray  # from 0 to 1, at even steps along the axis


class Chart(NamedTuple):
    lines: list[Line]
    ticks: list[tuple[float, str]]  # places from 0 to 1, and their labels


def curve(run: Run) -> Chart | None:
    """Accuracy against radius."""
    results = [result for result in run.blind if result.smallest_break is not None]
    if not results or not run.setup["radius"]:
        return None
    radii = np.linspace(0, run.setup["radius"], _POINTS)
    ticks = [(place, number(place * radii[-1])) for place in np.linspace(0, 1, 5)]
    return Chart(_lines(results, lambda result: result.curve(radii)), ticks)


def success_by_queries(run: Run) -> Chart:
    results = run.blind
    decades = max(math.ceil(math.log10(max(one.table["queries"].max(), 2))) for one in results)
    budgets = np.logspace(0, decades, _POINTS)

    def share(result: Result) -> np.ndarray:
        first = np.sort(result.table["first_break"][result.broken])
        return first.searchsorted(budgets, "right") / max(result.attacked.sum(), 1)

    ticks = [(power / decades, f"{10**power:,}") for power in range(decades + 1)]
    return Chart(_lines(results, share), ticks)


def overlap(run: Run) -> dict[str, list[int]] | None:
    """The attacked examples by who broke them, if both kinds of attacker took part."""
    white, black = (
        [one.broken for one in run.blind if (one.needs == "gradients") == kind]
        for kind in (True, False)
    )
    if not white or not black or "first_break" not in run.clean.table:
        return None
    by_white, by_black = np.any(white, axis=0), np.any(black, axis=0)
    ids = np.array(run.setup["rows"] or range(len(run.robust)))
    groups = {
        "Broken by both kinds": by_white & by_black,
        "Only white-box attacks": by_white & ~by_black,
        "Only black-box attacks": by_black & ~by_white,
        "Broken by neither": run.attacked & ~run.broken,
    }
    return {name: ids[mask].tolist() for name, mask in groups.items()}


def alone(run: Run, result: Result) -> int:
    """How many examples no other attack broke."""
    others = [one.broken for one in run.blind if one is not result]
    return int((result.broken & ~np.any(others, axis=0)).sum())


def median_queries(result: Result) -> float | None:
    return (
        float(np.median(result.table["first_break"][result.broken]))
        if result.broken.any()
        else None
    )


def _lines(results: list[Result], heights: Callable[[Result], np.ndarray]) -> list[Line]:
    return [
        Line(one.name, COLOURS[index % len(COLOURS)], one.needs != "gradients", heights(one))
        for index, one in enumerate(results)
    ]
