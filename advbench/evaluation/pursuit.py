"""The run's attacks again, after another goal than a wrong label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from advbench.attacks.base import Method
from advbench.defenses.aims import GOALS, Aim, Cue, Evade
from advbench.engine import Engine, Outputs
from advbench.errors import InputError, first_line
from advbench.evaluation.request import Request
from advbench.evaluation.scoring import Scoring
from advbench.goal import Goal
from advbench.strategies import Hunt
from advbench.strategies.context import Context


class Visit(NamedTuple):
    """A checked point for each example."""

    points: np.ndarray
    moves: np.ndarray  # the points as attacks see them
    outputs: Outputs


@dataclass(frozen=True)
class Pursuit:
    aim: Aim
    detector: str | None
    methods: list[Method]
    engine: Engine
    scoring: Scoring
    context: Context

    @property
    def name(self) -> str:
        return self.aim.name if self.detector is None else f"{self.aim.name}-{self.detector}"

    def run(
        self,
        x: np.ndarray,
        outputs: Outputs,
        goal: Goal,
        ids: np.ndarray,
        folds: np.ndarray,
        known: Sequence[Visit] = (),
    ) -> tuple[Visit, np.ndarray]:
        """The best point for each example, and the queries spent on it.

        The input and the `known` points compete too, since this attacker could have found them.
        """
        engine, cue = self.engine, self.scoring.cue(self.detector, outputs.logits, goal, folds)
        problems, groups = self._problems(x, ids, cue), self.scoring.groups(self.detector, folds)
        best, met = self._best([Visit(x, problems.x, outputs), *known], cue, groups)
        moves, queries = best.moves.copy(), np.zeros(len(x), int)
        for rows, fitted in groups if engine.threat.radius > 0 else ():
            hunt = Hunt(engine, problems.take(rows), self._context(fitted))
            leads = best.moves[rows] if isinstance(self.aim, Evade) else None
            for method in self.methods:
                hunt.pursue(method, np.flatnonzero(met[rows]), leads)
            moves[rows], queries[rows] = hunt.best.point, hunt.best.steps
        if not queries.any():
            return best, queries
        points = problems.placed(moves)
        found = Visit(points, moves, engine.check(problems, points)[1])
        return self._best([best, found], cue, groups)[0], queries

    def rehearse(self) -> None:
        """Refuses a detector that no attack can follow, before any attack has run."""
        (ids, x, outputs), engine = self.context.sample, self.engine
        x, outputs = x[:1], outputs.take(np.arange(1))
        if self.aim.features and any(one.needs != "scores" for one in self.methods):
            engine.require_feature_gradients(x, outputs)
        zero = np.zeros(1, int)
        cue = self.scoring.cue(self.detector, outputs.logits, Goal(zero), zero)
        problem = self._problems(x, ids[:1], cue).take(0)
        columns = np.zeros(outputs.logits.shape[1] + self.aim.features, np.float32)
        fitted = jax.tree.map(_single, self.scoring.groups(self.detector, zero)[0][1])
        try:
            hash(self.aim)
            jax.eval_shape(self.aim.cost, fitted, columns, problem)
        except Exception as error:
            raise InputError(
                f"JAX cannot trace the detector {self.detector} ({first_line(error)}). Write its "
                "score with jax.numpy, or set differentiable = False on it."
            ) from error

    def _problems(self, x: np.ndarray, ids: np.ndarray, cue: Cue) -> Any:
        """To an attack, it is a model of two classes, to be driven out of the first."""
        first = np.zeros(len(x), int)
        problems = self.engine.problems(x, np.eye(2, dtype=np.float32)[first], Goal(first), ids)
        return problems._replace(cue=jax.tree.map(_single, cue))

    def _context(self, fitted: Any) -> Context:
        lens = self.aim, jax.device_put(jax.tree.map(_single, fitted))
        return replace(self.context, lens=lens)

    def _best(self, visits: list[Visit], cue: Cue, groups: Any) -> tuple[Visit, np.ndarray]:
        """Also tells where the best point meets the goal's condition."""
        barriers, values = np.empty((2, len(visits), len(cue.gap)))
        for index, visit in enumerate(visits):
            outputs = self.aim.reading(visit.outputs)
            with np.errstate(invalid="ignore"):
                barriers[index] = self.aim.barrier(outputs.logits, cue)
                for rows, fitted in groups:
                    part = jax.tree.map(lambda leaf, rows=rows: leaf[rows], (outputs, cue))
                    values[index, rows] = self.aim.value(fitted, *part)
        met = barriers < 0
        chosen = (
            np.lexsort((np.where(met, values, barriers), ~met), axis=0)[0],
            np.arange(met.shape[1]),
        )
        return jax.tree.map(lambda *leaves: np.stack(leaves)[chosen], *visits), met[chosen]


def pursuits(
    request: Request, methods: list[Method], engine: Engine, scoring: Scoring, context: Context
) -> list[Pursuit]:
    """One for each goal and detector that is asked for."""
    made = {}
    outputs = context.sample.outputs.take(np.arange(1))
    for goal, asked in request.goals:
        if len(scoring.folds) < 2:
            raise InputError(f"The goal {goal} needs two or more examples. Give more.")
        if asked in scoring.objections:
            raise InputError(f"The detector {scoring.objections[asked]}")
        if asked and asked not in scoring.detectors:
            raise InputError(f"{asked} is not scored by default. Name it among the detectors too.")
        traceable = [name for name, one in scoring.detectors.items() if one.differentiable]
        names = ([asked] if asked else traceable) if GOALS[goal].needs_detector else [None]
        if not names or (asked and asked not in traceable):
            raise InputError(f"The goal {goal} needs a detector whose score is written in JAX.")
        for name in names:
            detector = None if name is None else scoring.detectors[name]
            reads = (
                detector is not None and detector.reads_features and outputs.features is not None
            )
            width = outputs.features.shape[1] if reads else 0
            aim = GOALS[goal](detector, width, scoring.reading)
            made[goal, name] = Pursuit(aim, name, methods, engine, scoring, context)
    for pursuit in made.values():
        pursuit.rehearse()
    return list(made.values())


def _single(leaf: Any) -> np.ndarray:
    """In the precision of the device."""
    array = np.asarray(leaf)
    return array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))
