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
from advbench.evaluation.scoring import Scoring
from advbench.goal import Goal
from advbench.store.folder import Points
from advbench.store.results import Result, Table, concatenated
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
        """The block's rows for the clean set, or with `outputs` and `changed` for an attack."""
        outputs, count = outputs or self.outputs, len(self.ids)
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
        scores = {} if scoring is None else scoring.columns(outputs, self.goal.label, self.ids)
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
    """`scoring` is None when there are no calibration and OOD scores."""

    def __init__(
        self,
        name: str,
        method: Method,
        engine: Engine,
        scoring: Scoring | None,
        context: Context,
        points: Points,
    ) -> None:
        self.name, self._method, self._engine, self._scoring = name, method, engine, scoring
        self._context, self._points, self._cost = context, points, Cost()
        self._tables: list[Table] = []
        self._stuck = 0

    def attack(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each example's point, whether that is a break, and its margin."""
        engine, attacked = self._engine, block.attackable
        points, outputs = block.x.copy(), jax.tree.map(np.copy, block.outputs)
        problems = engine.problems(block.x, outputs.logits, block.goal, block.ids).take(attacked)
        hunt = Hunt(engine, problems, self._context)

        def spread(values: np.ndarray) -> np.ndarray:
            """With zeros for the examples that are not attacked."""
            full = np.zeros((len(attacked), *values.shape[1:]), values.dtype)
            full[attacked] = values
            return full

        met, sound = np.zeros((2, len(problems.x)), bool)
        found, beyond = hunt.best, np.full(len(met), np.inf)
        if attacked.any():
            with self._cost.of(engine):
                if engine.threat.radius > 0:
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
        self._tables.append(block.table(self._scoring, outputs, **columns))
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
