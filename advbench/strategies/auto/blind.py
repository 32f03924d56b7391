"""Searches without gradients, chosen by what the model gives and by the shape of its inputs."""

from typing import Any

import numpy as np

from advbench.attacks import Attack, Coordinate, HopSkipJump, Problem, RayS, Square
from advbench.strategies.base import Hunt
from advbench.strategies.context import Findings

QUERIES = 5000
_WIDEST_TABLE = 128  # a longer vector may be a signal or a flattened image


def by_scores(problems: Problem, queries: int = QUERIES) -> list[Attack[Any]]:
    shape = problems.x.shape[1:]
    if problems.threat.norm not in Square.norms:
        return [Coordinate(queries)]
    if len(shape) > 1:
        return [Square(queries)]
    return [Coordinate(queries), *([Square(queries)] if shape[0] > _WIDEST_TABLE else [])]


def by_labels(problems: Problem) -> list[Attack[Any]]:
    """Where there are few features, blind tries inside the ball find what a walk passes by."""
    if problems.x[0].size <= _WIDEST_TABLE:
        return [Coordinate(QUERIES // 5), HopSkipJump(QUERIES)]
    rays = problems.threat.norm in RayS.norms and problems.goal.target is None
    return [*([RayS(QUERIES)] if rays else []), HopSkipJump(QUERIES)]


def search(
    hunt: Hunt, rows: np.ndarray, attacks: list[Attack[Any]], stop_early: bool = True
) -> None:
    """Each attack takes the survivors of the one before."""
    for attack in attacks:
        if rows.size:
            hunt.findings[f"used {attack.name} ({attack.queries:,} queries)"] += 1  # type: ignore[attr-defined]
            hunt.attack(attack, rows, stop_early)
        rows, stop_early = rows[~hunt.best.broken[rows]], True


def explain(findings: Findings) -> list[str]:
    used = [key.removeprefix("used ") for key in findings if key.startswith("used ")]
    return [f"Black-box searches, with their most per example: {', '.join(used)}."] if used else []
