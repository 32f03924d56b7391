"""One attack over all blocks: search, final check, and its rows of the table."""

import dataclasses
import time
from collections import Counter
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
from advbench.strategies import Hunt, Strategy
from advbench.strategies.base import Others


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
            "queries": np.zeros(count, np.int64),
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
        verdict_only: bool,
        points: Points,
    ) -> None:
        self.name, self._method, self._engine, self._scoring = name, method, engine, scoring
        self._verdict_only, self._points, self._cost = verdict_only, points, Cost()
        self._tables: list[Table] = []
        self._findings: Counter[str] = Counter()
        self._stuck = 0

    def attack(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each example's point, whether that is a break, and its margin."""
        engine, attacked = self._engine, block.attackable
        points, outputs = block.x.copy(), jax.tree.map(np.copy, block.outputs)
        broken, undecided = np.zeros((2, len(points)), bool)
        queries = np.zeros(len(points), np.int64)
        if attacked.any():
            problems = engine.problems(block.x, outputs.logits, block.goal, block.ids).take(
                attacked
            )
            with self._cost.of(engine):
                others = Others(block.x, block.outputs.logits.argmax(axis=1))
                hunt = Hunt(engine, problems, self._verdict_only, self._findings, others)
                if engine.threat.radius > 0:
                    hunt.run(self._method)
                found = hunt.best._replace(point=problems.placed(hunt.best.point))
                broken[attacked], checked = engine.check(problems, found.point)
            sound = np.isfinite(checked.logits.max(axis=1))
            kept = np.flatnonzero(attacked)[sound]
            points[kept], outputs.logits[kept] = found.point[sound], checked.logits[sound]
            if outputs.features is not None and checked.features is not None:
                outputs.features[kept] = checked.features[sound]
            undecided[attacked] = (found.faulty | found.broken | ~sound) & ~broken[attacked]
            queries[attacked] = found.steps
            self._stuck += (
                ~found.moved & (found.steps > 0) & ~(broken | undecided)[attacked]
            ).sum()
        self._points.add(block.ids, points)
        self._tables.append(
            block.table(
                self._scoring,
                outputs,
                robust=block.correct & ~broken & ~undecided,
                attacked=attacked,
                broken=broken,
                undecided=undecided,
                distance=engine.threat.distance(block.x, points),
                queries=queries,
            )
        )
        return points, broken, block.goal.margins(outputs.logits)

    def result(self, clean: Result) -> Result:
        method, table = self._method, concatenated(self._tables)
        notes = method.explain(self._findings) if isinstance(method, Strategy) else []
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
            self._engine.offers[0] if isinstance(method, Strategy) else method.needs,
            notes=notes,
            baseline=clean,
            **dataclasses.asdict(self._cost),
        )
