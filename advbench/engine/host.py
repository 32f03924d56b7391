"""The same step for a model that the host calls. It sees the active slots only."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from advbench.attacks.base import Problem
from advbench.engine.background import compiled
from advbench.engine.step import Program, Rules, Slots
from advbench.limits import Anchor
from advbench.models.model import Function, unpack

Advance = Callable[[Slots, Problem, Rules], tuple[Slots, int]]


def through_host(
    program: Program,
    params: Any,
    empty: Slots,
    problems: Problem,
    points: int,
    objective: tuple[int, ...],
) -> Advance:
    """`objective` is the shape of what the attack differentiates at each point."""
    function, draws, slots = program.function, program.draws, len(empty.active)
    # The compiled parts depend on nothing but the kind of outputs, so host models share them.
    parts = replace(program, function=Function(None, False, function.outputs))
    logits = np.zeros((slots, points, problems.logits.shape[1]), np.float32)
    gradients = None
    if program.attack.needs == "gradients":
        gradients = np.zeros((slots, points, *objective, *problems.x.shape[1:]), np.float32)
        scores = np.zeros((slots, points, draws, function.columns), np.float32)
        differentiate = compiled(_cotangents, parts, empty, problems, scores)
    ask = compiled(_ask, parts, empty, problems)
    tell = compiled(Program.tell, parts, empty, problems, Rules(), logits, gradients)

    def advance(state: Slots, problems: Problem, rules: Rules) -> tuple[Slots, int]:
        active = np.array(state.active)

        def spread(rows: np.ndarray) -> np.ndarray:
            """From one row per pass to `[slots, points, draws, ...]`."""
            full = np.zeros((slots, points, draws, *rows.shape[1:]), np.float32)
            full[active] = rows.reshape(-1, *full.shape[1:])
            return full

        asked, relaxation = jax.tree.map(
            lambda leaf: np.asarray(leaf)[active], ask(state, problems)
        )
        if problems.anchor is not None:
            asked = Anchor(*(np.asarray(leaf)[active, None] for leaf in problems.anchor)).place(
                asked
            )
        x = asked.reshape(-1, *asked.shape[2:]).repeat(draws, axis=0)
        found = None
        if gradients is None:
            raw = function.as_arrays(unpack(function.apply.search(params, x))[0], None, len(x))[0]
        else:
            relaxation = jax.tree.map(lambda leaf: leaf.repeat(points * draws), relaxation)
            raw, pull_back = function.apply.pull(params, x, relaxation)
            raw = raw.reshape(len(x), -1)
            cotangents = np.asarray(differentiate(state, problems, spread(raw)))[:, active]
            each = [spread(pull_back(one.reshape(raw.shape))).sum(axis=2) for one in cotangents]
            found = np.stack(each, axis=2).reshape(gradients.shape)
        return tell(state, problems, rules, spread(function.logits(raw)).mean(axis=2), found), len(
            x
        )

    return advance


def _ask(program: Program, slots: Slots, problems: Problem) -> Any:
    return program.ask(slots, problems), jax.vmap(program.attack.relaxation)(slots.state, problems)


def _cotangents(program: Program, slots: Slots, problems: Problem, scores: Any) -> Any:
    """For each entry of the objective, its derivative by the scores."""

    def logits_of(scores: Any) -> Any:
        logits = program.function.logits(scores.reshape(-1, scores.shape[-1]))
        return logits.reshape(*scores.shape[:3], -1).mean(axis=2)

    logits, pull_back = jax.vjp(logits_of, scores)
    cotangents = program.cotangents(logits, slots, problems)
    return jax.vmap(pull_back, 2)(cotangents.reshape(*logits.shape[:2], -1, logits.shape[2]))[0]
