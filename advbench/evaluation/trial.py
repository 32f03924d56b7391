"""One attack over all blocks: search, final check, and its rows of the table."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from advbench.attacks.base import Method
from advbench.engine import Engine, Outputs
from advbench.evaluation.pursuit import Pursuit, Visit
from advbench.evaluation.scoring import Scoring
from advbench.goal import Goal
from advbench.store.folder import Points
from advbench.store.results import Result
from advbench.store.scores import Table, concatenated
from advbench.strategies import Auto, Hunt, Strategy
from advbench.strategies.context import Context


class Block(NamedTuple):
    ids: np.ndarray
    x: np.ndarray
    outputs: Outputs
    goal: Goal
    classes: int

    @property
    def correct(self) -> np.ndarray:
        return self.outputs.logits.argmax(axis=1) == self.goal.label

    @property
    def attackable(self) -> np.ndarray:
        """Misclassified examples need no attack, nor those whose target is their label."""
        return self.correct & (self.goal.label != self.goal.target)

    def table(
        self, scoring: Scoring | None, outputs: Outputs | None = None, **changed: Any
    ) -> Table:
        """The block's rows for the clean set, or with `outputs` and `changed` for another."""
        clean, outputs, count = outputs is None, outputs or self.outputs, len(self.ids)
        predicted = outputs.logits.argmax(axis=1)
        table = {
            "example": self.ids,
            "label": self.goal.label,
            **({} if self.goal.target is None else {"target": self.goal.target}),
            # A model that gives only labels may name a class that nothing had shown before.
            "predicted": np.where(predicted < self.classes, predicted, -1),
            "robust": self.correct,
            **{column: np.zeros(count, bool) for column in ("attacked", "broken", "undecided")},
            "distance": np.zeros(count),
            **{column: np.zeros(count, np.int64) for column in ("queries", "first_break")},
            "smallest_break": np.full(count, np.nan),
        }
        scores = (
            {} if scoring is None else scoring.columns(outputs, self.goal.label, self.ids, clean)
        )
        return table | changed | scores


@dataclasses.dataclass
class Cost:
    seconds: float = 0.0
    forward_passes: int = 0
    backward_passes: int = 0

    @contextmanager
    def of(self, engine: Engine) -> Iterator[None]:
        began, forward, backward = (
            time.perf_counter(),
            engine.forward_passes,
            engine.backward_passes,
        )
        yield
        self.seconds += time.perf_counter() - began
        self.forward_passes += engine.forward_passes - forward
        self.backward_passes += engine.backward_passes - backward


class Trial:
    """`scoring` is None when there are no scores. It `keeps` its points for other goals, if any."""

    def __init__(
        self,
        name: str,
        method: Method,
        engine: Engine,
        scoring: Scoring | None,
        context: Context,
        points: Points,
        keeps: bool,
    ) -> None:
        self.name, self._method, self._engine, self._scoring = name, method, engine, scoring
        self._context, self._points, self._cost = context, points, Cost()
        self._tables: list[Table] = []
        self._stuck, self._keeps = 0, keeps

    def attack(self, block: Block, known: list[Visit]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each example's point, whether that is a break, and its margin. Adds to `known`."""
        engine, attacked = self._engine, block.attackable
        points, outputs = block.x.copy(), jax.tree.map(np.copy, block.outputs)
        whole = engine.problems(block.x, outputs.logits, block.goal, block.ids)
        problems, moves = whole.take(attacked), whole.x
        hunt = Hunt(engine, problems, self._context)

        def spread(values: np.ndarray) -> np.ndarray:
            """With zeros for the examples that are not attacked."""
            full = np.zeros((len(attacked), *values.shape[1:]), values.dtype)
            full[attacked] = values
            return full

        met, sound = np.zeros(len(problems.x), bool), np.ones(len(problems.x), bool)
        found, beyond = hunt.best, np.full(len(met), np.inf)
        if attacked.any() and engine.threat.radius > 0:
            with self._cost.of(engine):
                hunt.run(self._method)
                placed = problems.placed(found.point)
                met, checked = engine.check(problems, placed)
                if self._method.minimises and (far := ~met & (found.distance < np.inf)).any():
                    outside = problems.take(far)
                    beyond[far] = engine.measure(outside, outside.placed(hunt.nearest[far]))
            sound = np.isfinite(checked.logits.max(axis=1))
            kept = np.flatnonzero(attacked)[sound]
            points[kept], outputs.logits[kept] = placed[sound], checked.logits[sound]
            if outputs.features is not None and checked.features is not None:
                outputs.features[kept] = checked.features[sound]
            moves = points if whole.anchor is None else spread((found.point.T * sound).T)
        if self._keeps:
            known.append(Visit(points, moves, outputs))
        broken, undecided = spread(met), spread((found.faulty | found.broken | ~sound) & ~met)
        self._stuck += (~found.moved & (found.steps > 0) & ~met & ~undecided[attacked]).sum()
        columns = {
            "robust": block.correct & ~broken & ~undecided,
            "attacked": attacked,
            "broken": broken,
            "undecided": undecided,
            "distance": engine.threat.distance(block.x, points),
            "queries": spread(found.steps),
            "first_break": spread(np.where(found.first > 0, found.first, found.steps) * met),
            **{name: spread(values) for name, values in engine.threat.columns(found.point).items()},
        }
        if self._method.minimises:
            unbroken = np.where(attacked, spread(beyond), np.where(block.correct, np.inf, 0))
            columns["smallest_break"] = np.where(broken, columns["distance"], unbroken)
        self._points.add(block.ids, points)
        moved = outputs if engine.threat.radius > 0 else None
        self._tables.append(block.table(self._scoring, moved, **columns))
        return points, broken, block.goal.margins(outputs.logits)

    def result(self, clean: Result) -> Result:
        method, table = self._method, concatenated(self._tables)
        notes = method.explain(self._context.findings) if isinstance(method, Strategy) else []
        if undecided := table["undecided"].sum():
            notes.append(
                f"{undecided:,} example(s) are undecided and not counted as robust: the model gave "
                "NaN, an infinite gradient or no signal, or a break failed the final check."
            )
        if self._stuck:
            notes.append(
                f"The gradient was zero at every step on {self._stuck:,} surviving example(s), so "
                "this attack says nothing about them. Gradients may be masked: run auto."
            )
        return Result(
            self.name,
            table,
            self._points.array,
            dataclasses.asdict(method),
            self._engine.offers[0] if isinstance(method, Auto) else method.needs,
            notes=notes,
            baseline=clean,
            arrays=self._context.arrays,
            **dataclasses.asdict(self._cost),
        )


class AwareTrial:
    """One pursuit over all blocks. A wrong label that it ends on counts for the verdict."""

    def __init__(self, pursuit: Pursuit, points: Points) -> None:
        self.name, self._pursuit, self._points, self._cost = pursuit.name, pursuit, points, Cost()
        self._tables: list[Table] = []

    def attack(self, block: Block, known: list[Visit]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        engine, scoring = self._pursuit.engine, self._pursuit.scoring
        with self._cost.of(engine):
            (points, moves, outputs), queries = self._pursuit.run(
                block.x, block.outputs, block.goal, block.ids, scoring.folds[block.ids], known
            )
        broken = block.attackable & block.goal.met(outputs.logits)
        columns = {
            "robust": block.correct & ~broken,
            "attacked": block.attackable,
            "broken": broken,
            "distance": engine.threat.distance(block.x, points),
            "queries": queries,
            "first_break": queries * broken,
            **engine.threat.columns(moves),
        }
        self._points.add(block.ids, points)
        self._tables.append(block.table(scoring, outputs, **columns))
        return points, broken, np.where(broken, 0, np.inf)

    def result(self, clean: Result) -> Result:
        pursuit, engine = self._pursuit, self._pursuit.engine
        needs = {
            engine.offers[0] if isinstance(one, Auto) else one.needs for one in pursuit.methods
        }
        return Result(
            self.name,
            concatenated(self._tables),
            self._points.array,
            {
                "attacks": "+".join(
                    getattr(one, "name", type(one).__name__) for one in pursuit.methods
                )
            },
            "gradients" if "gradients" in needs else "scores",
            baseline=clean,
            goal=pursuit.aim.name,
            detector=pursuit.detector,
            **dataclasses.asdict(self._cost),
        )
