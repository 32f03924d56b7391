"""What a strategy is, and the best point found so far for each example."""

from typing import Any

import numpy as np

from advbench.attacks.base import Attack, Method, Problem
from advbench.engine import Engine, Found
from advbench.engine.lane import nothing_found
from advbench.strategies.context import Context, Findings, planned
from advbench.threat import Threat

_ROUNDS_AT_ONCE = 9


class Strategy(Method):
    """Runs attacks through the engine, and may look across the examples of a block."""

    def run(self, hunt: "Hunt") -> None:
        raise NotImplementedError

    def pursue(self, hunt: "Hunt", rows: np.ndarray, leads: np.ndarray | None) -> None:
        """Goes after the goal of the hunt's lens, if it `pursues`.

        The goal is within reach on `rows`, and `leads` are points that are part of the way there.
        """
        raise NotImplementedError

    def prepare(self, engine: Engine, problems: Problem) -> None:
        """Starts compiling its attacks in the background."""

    def explain(self, findings: Findings) -> list[str]:
        """Sentences for the report."""
        return []


class Hunt:
    """The searches on one block of examples. `best` holds the worst case for each."""

    def __init__(self, engine: Engine, problems: Problem, context: Context) -> None:
        self.engine, self.problems, self.context = engine, problems, context
        self.verdict_only, self.findings = context.verdict_only, context.findings
        self.best = nothing_found(problems)
        self.nearest = problems.x.copy()  # the smallest break, at `best.distance`, of any size

    @property
    def survivors(self) -> np.ndarray:
        return np.flatnonzero(~self.best.broken)

    def run(self, method: Method) -> None:
        if isinstance(method, Strategy):
            method.run(self)
        elif isinstance(method, Attack):
            self.attack(method, np.arange(len(self.problems.x)), self.verdict_only)

    def pursue(self, method: Method, rows: np.ndarray, leads: np.ndarray | None) -> None:
        if isinstance(method, Strategy):
            method.pursue(self, rows, leads)
        else:
            self.run(method)

    def attack(self, attack: Attack[Any], rows: np.ndarray, stop_early: bool = True) -> None:
        """Runs all the attack's rounds on these examples."""
        rounds = np.arange(attack.rounds(self.problems), dtype=np.int32)
        for group in np.split(rounds, rounds[_ROUNDS_AT_ONCE::_ROUNDS_AT_ONCE]):
            rows = rows[~self.best.broken[rows]] if stop_early else rows
            repeated = np.tile(rows, len(group))
            self.search(attack, repeated, stop_early, round=np.repeat(group, len(rows)))

    def search(
        self,
        attack: Attack[Any],
        rows: np.ndarray,
        stop_early: bool = True,
        expected: int | None = None,
        **fields: Any,
    ) -> Found:
        """Runs one job per entry of `rows`, with these `fields` of its problem replaced."""
        jobs = planned(attack, self.problems.take(rows)._replace(**fields), self.context.sample)
        found = self.engine.search(attack, jobs, stop_early, expected, self.context.lens)
        best = self.best
        np.logical_or.at(best.faulty, rows, found.faulty)
        np.logical_or.at(best.moved, rows, found.moved)
        for job, row in enumerate(rows):
            point, margin, broken = found.point[job], found.margin[job], found.broken[job]
            if broken and not best.first[row]:
                best.first[row] = best.steps[row] + found.first[job]
            best.steps[row] += found.steps[job]
            if attack.minimises:
                if found.distance[job] < best.distance[row]:
                    best.distance[row], self.nearest[row] = found.distance[job], point
                elif best.distance[row] < np.inf:
                    continue
                # The point nearest to the input is the one to keep, though another has less margin.
                margin = best.margin[row] = margin if broken else 1e30
                point = point if broken else self._inside(row, point)
                best.point[row], best.broken[row] = point, broken
            elif (~broken, margin) < (~best.broken[row], best.margin[row]):
                best.point[row], best.margin[row], best.broken[row] = point, margin, broken
        return found

    def _inside(self, row: int, point: np.ndarray) -> np.ndarray:
        """As much of the way to `point` as the ball allows."""
        threat, x = self.engine.threat, self.problems.x[row]
        size = Threat(threat.norm, threat.radius).distance(x[None], point[None])[0]
        if size <= threat.radius or threat.norm == "l0":
            return point if size <= threat.radius else x
        inside = x + (point - x) * np.float32(threat.radius / size * (1 - 1e-6))
        return inside.clip(np.minimum(x, point), np.maximum(x, point))
