"""Fixed slots that work through a queue: step, retire what is decided, refill."""

from collections import deque
from collections.abc import Callable
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np

from advbench.attacks.base import Problem
from advbench.engine.step import Record, Rules, Slots

Found = Record  # with one row per job, as NumPy arrays


class Machine(NamedTuple):
    """An attack compiled for a number of slots."""

    empty: Slots
    refill: Callable[[Slots, Problem, np.ndarray], tuple[Slots, Problem]]
    advance: Callable[[Slots, Problem, Rules], tuple[Slots, int]]  # also gives the rows evaluated
    points: int  # asked for per slot and step
    gradients: int  # per point


def nothing_found(jobs: Problem, summary: tuple[int, ...] = ()) -> Found:
    count = len(jobs.x)
    (margin, distance), (steps, first) = np.full((2, count), np.inf, "f"), np.zeros((2, count), int)
    broken, faulty, moved = np.zeros((3, count), bool)
    summaries = np.zeros((count, *summary), np.float32)
    return Found(jobs.x.copy(), margin, steps, broken, faulty, moved, distance, first, summaries)


def run_lane(
    machine: Machine,
    jobs: Problem,
    order: np.ndarray,
    rules: Rules,
    found: Found,
    on_retired: Callable[[int], Any],
    cancelled: Event,
) -> int:
    """Runs the jobs listed in `order`, fills their rows of `found`, and counts the rows evaluated.

    When stopping early, a job whose example is already broken is never started.
    """
    queue = deque(order)
    broken: set[int] = set()
    slots, problems, rows = machine.empty, None, 0
    held = np.full(len(slots.active), order[0])
    active = np.zeros(len(held), bool)
    device_rules = jax.device_put(rules)
    while not cancelled.is_set():
        fresh = np.zeros_like(active)
        for slot in np.flatnonzero(~active):
            while queue and jobs.id[queue[0]] in broken:
                queue.popleft()
                on_retired(1)
            if queue:
                held[slot], fresh[slot] = queue.popleft(), True
        if fresh.any():
            slots, problems = machine.refill(slots, jobs.take(held), fresh)
        busy = active | fresh
        if problems is None or not busy.any():
            break
        active = busy
        # A refill can cost half as much as a step, so it waits for an eighth of the slots.
        enough = max(len(held) // 8, 1) if queue else busy.sum()
        while (busy & ~active).sum() < enough and not cancelled.is_set():
            slots, evaluated = machine.advance(slots, problems, device_rules)
            active = np.array(slots.active)
            rows += evaluated
        retired = busy & ~active
        done = held[retired]
        for column, values in zip(found, slots.record, strict=True):
            column[done] = np.asarray(values)[retired]
        if rules.stop_early:
            broken.update(jobs.id[done[found.broken[done]]])
        on_retired(len(done))
    return rows
