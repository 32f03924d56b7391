"""What a strategy is, and the best point found so far for each example."""

from collections import Counter
from typing import Any

import numpy as np

from advbench.attacks.base import Attack, Method, Problem
from advbench.engine import Engine, Found
from advbench.engine.lane import nothing_found

Findings = Counter[str]  # what a strategy noticed, summed over blocks
_ROUNDS_AT_ONCE = 9


class Strategy(Method):
    """Runs attacks through the engine, and may look across the examples of a block."""

    def run(self, hunt: "Hunt") -> None:
        raise NotImplementedError

    def prepare(self, engine: Engine, problems: Problem) -> None:
        """Starts compiling its attacks in the background."""

    def explain(self, findings: Findings) -> list[str]:
        """Sentences for the report."""
        return []


class Hunt:
    """The searches on one block of examples. `best` holds the worst case for each."""

    def __init__(
        self, engine: Engine, problems: Problem, verdict_only: bool, findings: Findings
    ) -> None:
        self.engine, self.problems = engine, problems
        self.verdict_only, self.findings = verdict_only, findings
        self.best = nothing_found(problems)

    @property
    def survivors(self) -> np.ndarray:
        return np.flatnonzero(~self.best.broken)

    def run(self, method: Method) -> None:
        if isinstance(method, Strategy):
            method.run(self)
        elif isinstance(method, Attack):
            self.attack(method, np.arange(len(self.problems.x)), self.verdict_only)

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
        found = self.engine.search(
            attack, self.problems.take(rows)._replace(**fields), stop_early, expected
        )
        best = self.best
        np.add.at(best.steps, rows, found.steps)
        np.logical_or.at(best.faulty, rows, found.faulty)
        np.logical_or.at(best.moved, rows, found.moved)
        for job, row in enumerate(rows):
            if (~found.broken[job], found.margin[job]) < (~best.broken[row], best.margin[row]):
                best.point[row], best.margin[row] = found.point[job], found.margin[job]
                best.broken[row] = found.broken[job]
        return found
