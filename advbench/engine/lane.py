"""Fixed slots that work through a queue: step, retire what is decided, refill."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np

from advbench.attacks.base import Problem
from advbench.engine.step import Record, Rules, Slots

Found = Record  # with one row per job, as NumPy arrays

_TURN = 128  # steps that a job may be ahead of one that waits
_WAVES = 6  # jobs per slot that count as the end of the queue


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
    queue = _Queue(jobs, order, len(machine.empty.active), on_retired)
    slots, problems, rows = machine.empty, None, 0
    held = np.full(len(slots.active), order[0])
    active = np.zeros(len(held), bool)
    device_rules = jax.device_put(rules)
    while not cancelled.is_set():
        slots, fresh, resumed = queue.seat(slots, held, active)
        if (fresh | resumed).any():
            slots, problems = machine.refill(slots, jobs.take(held), fresh)
        busy = active = active | fresh | resumed
        if problems is None or not busy.any():
            break
        # A refill can cost half as much as a step, so it waits for an eighth of the slots.
        enough = max(len(held) // 8, 1) if queue else busy.sum()
        for _ in range(_TURN // 4):
            slots, evaluated = machine.advance(slots, problems, device_rules)
            active = np.array(slots.active)
            rows += evaluated
            if (busy & ~active).sum() >= enough or cancelled.is_set():
                break
        retired = busy & ~active
        done = held[retired]
        for column, values in zip(found, slots.record, strict=True):
            column[done] = np.asarray(values)[retired]
        if rules.stop_early:
            queue.broken.update(jobs.id[done[found.broken[done]]])
        on_retired(len(done))
    return rows


class _Queue:
    """The jobs that wait for a slot.

    A long search that starts last would run on beside idle slots. So near the end of the queue the
    jobs take turns, the least advanced first, and end together.
    """

    def __init__(
        self, jobs: Problem, order: np.ndarray, slots: int, on_skipped: Callable[[int], Any]
    ) -> None:
        self.broken: set[int] = set()
        self._ids, self._new, self._on_skipped = jobs.id, deque(order), on_skipped
        self._paused: list[tuple[int, int, Slots]] = []  # a heap of steps, job and state
        # An example's later rounds wait for its earlier ones, which may spare them.
        self._near_end = _WAVES * slots if len(np.unique(jobs.id[order])) == len(order) else -1

    def __bool__(self) -> bool:
        return bool(self._new or self._paused)

    def seat(
        self, slots: Slots, held: np.ndarray, active: np.ndarray
    ) -> tuple[Slots, np.ndarray, np.ndarray]:
        """Gives out slots by changing `held`. Returns them, with the fresh and the resumed ones."""
        fresh, resumed = np.zeros((2, len(held)), bool)
        steps, copy = np.asarray(slots.record.steps), None
        for slot in np.lexsort((-steps, active)):
            while self._new and self._ids[self._new[0]] in self.broken:
                self._new.popleft()
                self._on_skipped(1)
            if not self:
                break
            if active[slot]:
                lead = steps[slot] - (0 if self._new else self._paused[0][0])
                if lead < _TURN or len(self._new) > self._near_end:
                    break
                state = jax.tree.map(lambda leaf, slot=slot: np.asarray(leaf)[slot].copy(), slots)
                heappush(self._paused, (steps[slot], held[slot], state))
            if self._new:
                held[slot], fresh[slot] = self._new.popleft(), True
                continue
            _, held[slot], state = heappop(self._paused)
            resumed[slot], copy = True, copy or jax.tree.map(np.array, slots)
            for leaf, row in zip(*map(jax.tree.leaves, (copy, state)), strict=True):
                leaf[slot] = row
        return copy or slots, fresh, resumed
