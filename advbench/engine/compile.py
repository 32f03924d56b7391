"""Compiles an attack for a model: one fused step for JAX, or two halves around a host call."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from advbench.attacks.base import Problem
from advbench.engine.lane import Machine
from advbench.engine.layout import platform
from advbench.engine.step import Program, Rules, Slots


def compiled(method: Callable[..., Any], static: Any, *arguments: Any) -> Callable[..., Any]:
    """`method(static, *arguments)`, compiled in the background for arguments of these shapes."""
    leaves, structure = jax.tree.flatten(arguments)
    future = _compile(method, static, structure, tuple(map(_shape_of, leaves)))
    return lambda *arguments: future.result()(*arguments)


def _shape_of(leaf: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


@lru_cache(maxsize=256)
def _compile(method: Any, static: Any, structure: Any, shapes: Any) -> Future[Any]:
    lowered = jax.jit(partial(method, static)).lower(*jax.tree.unflatten(structure, shapes))
    return _compilers().submit(lowered.compile, _options())


@cache
def _compilers() -> ThreadPoolExecutor:
    """Apart from the lanes' threads, which wait for these."""
    return ThreadPoolExecutor(4, thread_name_prefix="advbench-compile")


@cache
def _options() -> dict[str, Any]:
    # The heavy operations are library calls, so LLVM's top level only slows compilation.
    return {"xla_backend_optimization_level": 1} if platform() == "cpu" else {}


def build_machine(program: Program, params: Any, job: Problem, rows: int, most: int) -> Machine:
    """Compiles `program` for jobs like `job` (a batch of one), in about `rows` rows a call.

    There are never more than `most` slots.
    """
    leaves, structure = jax.tree.flatten(job)
    one, points, gradients = _shapes(program, structure, tuple(map(_shape_of, leaves)))
    count = min(max(rows // (points * program.draws), 1), most)
    empty, problems = jax.tree.map(
        lambda leaf: np.zeros((count, *leaf.shape[1:]), leaf.dtype), (one, job)
    )
    if program.function.traceable:
        step = compiled(Program.step, program, empty, problems, Rules(), params)
        evaluated = count * points * program.draws * program.steps_per_call

        def advance(slots: Slots, problems: Problem, rules: Rules) -> tuple[Slots, int]:
            return step(slots, problems, rules, params), evaluated
    else:
        advance = _through_host(program, params, empty, problems, points)
    refill = compiled(Program.refill, program, empty, problems, empty.active)
    return Machine(empty, refill, advance, points, gradients)


@lru_cache(maxsize=256)
def _shapes(program: Program, structure: Any, shapes: Any) -> tuple[Slots, int, int]:
    """The shapes of one slot, its points per step, and its gradients per point."""
    attack = program.attack

    def sketch(job: Problem) -> Any:
        slots = program.start(job)
        state, problem = jax.tree.map(lambda leaf: leaf[0], (slots.state, job))
        return slots, attack.ask(state, problem), attack.objective(problem.logits, state, problem)

    slots, points, objective = jax.eval_shape(sketch, jax.tree.unflatten(structure, shapes))
    return slots, len(points), math.prod(objective.shape) if attack.needs == "gradients" else 0


def _through_host(
    program: Program, params: Any, empty: Slots, problems: Problem, points: int
) -> Any:
    """The same step with the model called from the host, which sees active slots only."""
    function, draws = program.function, program.draws
    shape = (len(empty.active), points, problems.logits.shape[1])
    # Neither half depends on the model, so every host model shares them.
    halves = Program(program.attack, None)  # type: ignore[arg-type]
    ask = compiled(Program.ask, halves, empty, problems)
    tell = compiled(Program.tell, halves, empty, problems, Rules(), np.zeros(shape, np.float32))

    def advance(slots: Slots, problems: Problem, rules: Rules) -> tuple[Slots, int]:
        active = np.array(slots.active)
        asked = np.asarray(ask(slots, problems))[active]
        x = np.repeat(asked.reshape(-1, *asked.shape[2:]), draws, axis=0)
        answers = function.logits(function.raw(params, x)[0])
        logits = np.zeros(shape, np.float32)
        logits[active] = answers.reshape(len(asked), points, draws, -1).mean(axis=2)
        return tell(slots, problems, rules, logits), len(x)

    return advance
