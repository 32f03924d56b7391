"""A recipe turns a batch of clean examples into the batch that is trained on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from advbench.attacks import PGD
from advbench.engine.engine import make_problems
from advbench.engine.step import Program, Rules
from advbench.errors import InputError
from advbench.goal import Goal
from advbench.models import Model
from advbench.threat import Threat

ATTACK_STEPS = 7


class Batch(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    seeds: np.ndarray  # [examples, 2]
    progress: float  # the share of training that is done


Recipe = Callable[[Any, Batch], Any]  # (weights, batch) to inputs


def plain(model: Model, classes: int, threat: Threat | None) -> Recipe:
    """Trains on the examples as they are."""
    if threat is not None:
        raise InputError("The plain recipe ignores a threat. Choose adversarial, or leave it out.")
    return lambda params, batch: batch.x


def adversarial(model: Model, classes: int, threat: Threat | None) -> Recipe:
    """Trains on PGD examples (Madry et al. 2018).

    The radius grows over the first quarter of training; at full size from the start, small
    networks often collapse to a constant.
    """
    if threat is None or threat.norm not in PGD.norms:
        raise InputError("Adversarial training needs an linf or l2 threat, such as linf:8/255.")
    program = Program(PGD(steps=ATTACK_STEPS), model.function)
    start, step, ask = jax.jit(program.start), jax.jit(program.step), jax.jit(program.placed)

    def perturb(params: Any, batch: Batch) -> Any:
        now = replace(threat, radius=threat.radius * min(4 * batch.progress, 1))
        logits, ids = np.zeros((len(batch.x), classes), np.float32), np.arange(len(batch.x))
        problems = jax.device_put(
            make_problems(batch.x, logits, Goal(batch.y), now, ids, batch.seeds)
        )
        slots = start(problems)
        for _ in range(ATTACK_STEPS):  # In a `lax` loop, this is many times slower on the CPU.
            slots = step(slots, problems, Rules(), params)
        return ask(slots, problems).reshape(batch.x.shape)

    return perturb


RECIPES = {"plain": plain, "adversarial": adversarial}
