"""What a strategy is, and the best point found so far for each example."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from advbench.attacks.base import BORROWED, Attack, Method, Problem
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


class Others(NamedTuple):
    """All the examples of a block, attacked or not."""

    x: np.ndarray
    predicted: np.ndarray


def planned(attack: Attack[Any], jobs: Problem, others: Others | None = None) -> Problem:
    """Lends an attack that borrows the nearest examples that meet its goal, or else its input."""
    if not attack.borrows:
        return jobs
    starts = jobs.x[:, None].repeat(BORROWED, axis=1)
    if others is None or not len(starts):
        return jobs._replace(plan=starts)
    x, goal, anchor = jobs.placed(jobs.x), jobs.goal, jobs.anchor
    per_unit = (
        np.float32(1)
        if anchor is None
        else 1 / np.where(anchor.unit[0] > 0, anchor.unit[0], np.inf)
    )
    ours, theirs = (
        (each * per_unit).reshape(len(each), -1).astype(float) for each in (x, others.x)
    )
    suits = (
        others.predicted != goal.label[:, None]
        if goal.target is None
        else others.predicted == goal.target[:, None]
    )
    distances = np.where(suits, (theirs**2).sum(axis=1) - 2 * ours @ theirs.T, np.inf)
    for place, nearest in enumerate(np.argsort(distances, kind="stable")[:, :BORROWED].T):
        rows = np.flatnonzero(suits[np.arange(len(x)), nearest])
        lent = others.x[nearest[rows]]
        if anchor is not None:
            lent = ((lent - x[rows]) * per_unit).clip(
                jobs.threat.lower[rows], jobs.threat.upper[rows]
            )
        starts[rows, place] = lent
    return jobs._replace(plan=starts)


class Hunt:
    """The searches on one block of examples. `best` holds the worst case for each."""

    def __init__(
        self,
        engine: Engine,
        problems: Problem,
        verdict_only: bool,
        findings: Findings,
        others: "Others | None" = None,
    ) -> None:
        self._others = others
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
        jobs = planned(attack, self.problems.take(rows)._replace(**fields), self._others)
        found = self.engine.search(attack, jobs, stop_early, expected)
        best = self.best
        np.add.at(best.steps, rows, found.steps)
        np.logical_or.at(best.faulty, rows, found.faulty)
        np.logical_or.at(best.moved, rows, found.moved)
        for job, row in enumerate(rows):
            if (~found.broken[job], found.margin[job]) < (~best.broken[row], best.margin[row]):
                best.point[row], best.margin[row] = found.point[job], found.margin[job]
                best.broken[row] = found.broken[job]
        return found
