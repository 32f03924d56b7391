"""The whole robustness curve from one run: each example's smallest break, searched for hard."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.attacks import FMN, Problem
from advbench.attacks.base import GRADIENT_COST
from advbench.attacks.fmn import Ball, Pace
from advbench.attacks.nearest import Quest, scouted
from advbench.attacks.stride import at_rest
from advbench.engine import Engine
from advbench.strategies.auto.heats import scrambled
from advbench.strategies.base import Hunt, Strategy
from advbench.threat import NORMS


class Attempt(NamedTuple):
    steps: int
    pace: Pace
    start: str = "input"  # or the "best" point, or that with a repainted "window"


FIRST = Attempt(24, Pace(1.5, 0.4, 0.2, 0.7))
RIVAL = Attempt(12, Pace(1, 0.5, 0.1))
RETRIES = (Attempt(36, Pace(2, 0.5, 0.03), "window"), Attempt(24, Pace(0.3, 0.02, 0.02, 1), "best"))
MOST_WAVES, MOST_RETRIES = 6, 3  # of rivals, for half the examples each; and of each kind of retry
WORTHWHILE = 0.001, 0.008  # the mean share of the distance that these must gain, to go on
FARTHEST = 1.3  # radii; an example whose nearest break is further will not come into the curve

_scouted = jax.jit(jax.vmap(scouted))


class Order(NamedTuple):
    start: Any
    radius: Any  # to start with
    rival: Any  # −1 to scout first
    steps: Any
    pace: Pace


@dataclass(frozen=True)
class Shrink(FMN):
    """FMN, with each job's own settings and starting point."""

    def pace(self, problem: Problem) -> Pace:
        return problem.plan.pace

    def length(self, problem: Problem) -> Array:
        return problem.plan.steps

    def start(self, problem: Problem, key: Array) -> Quest:
        fresh, plan = super().start(problem, key), problem.plan
        motion = at_rest(replace(problem.threat, radius=plan.radius), problem.x, plan.start)
        resumed = fresh._replace(
            inner=Ball(plan.radius, motion.velocity, 0 * fresh.inner.leaps),
            point=motion.point,
            rival=plan.rival,
            step=0 * fresh.step,
            nearest=motion.point,
            distance=jnp.where(plan.radius > 0, plan.radius, jnp.inf),
        )
        return jax.tree.map(lambda *both: jnp.where(plan.rival < 0, *both), fresh, resumed)


@dataclass(frozen=True)
class Curve(Strategy):
    """FMN towards the nearest class, then towards the next ones, then restarted in varied ways.

    Each stage goes on only while it still lowers the curve on the model at hand.
    """

    name = "curve"
    norms = NORMS
    minimises = True

    def prepare(self, engine: Engine, problems: Problem) -> None:
        engine.prepare(Shrink(), problems._replace(plan=_order(FIRST, problems.x, 0, -1)))

    def work(self, problems: Problem, offers: tuple[str, ...]) -> float:
        return GRADIENT_COST * 200

    def run(self, hunt: Hunt) -> None:
        search = _Search(hunt)
        count = len(search.rivals)
        # Rivals wait in the order of their linearised distance, relative to the nearest's.
        odds = search.estimates[:, 1:] / np.maximum(search.estimates[:, :1], 1e-30)
        waiting, wave = np.argsort(odds, axis=None, kind="stable"), max(count // 2, 64)
        for start in range(0, min(len(waiting), MOST_WAVES * wave), wave):
            rows, places = np.divmod(waiting[start : start + wave], odds.shape[1])
            if search.attempt(RIVAL, rows, search.rivals[rows, places + 1]) < WORTHWHILE[0]:
                break
        retries = list(RETRIES)
        for _ in range(MOST_RETRIES):
            distances, beyond = hunt.best.distance, FARTHEST * hunt.engine.threat.radius
            rows = np.flatnonzero((distances <= beyond) | np.isinf(distances))
            retries = [
                how
                for how in retries
                if search.attempt(how, rows, search.aimed[rows]) > WORTHWHILE[1]
            ]


class _Search:
    """Starts with one search on every example, which also ranks its rivals."""

    def __init__(self, hunt: Hunt) -> None:
        self._hunt, problems = hunt, hunt.problems
        plan = _order(FIRST, problems.x, 0, -1)
        estimates = hunt.search(Shrink(), np.arange(len(problems.x)), False, plan=plan).summary
        ranks = np.argsort(estimates, kind="stable")
        self.estimates = np.take_along_axis(estimates, ranks, axis=1)
        classes = np.asarray(_scouted(problems.logits, problems.goal))
        self.rivals = np.take_along_axis(classes, ranks, axis=1)
        self.aimed = self.rivals[:, 0].copy()  # the rival of the nearest break
        self._random = np.random.default_rng([hunt.engine.seed, int(problems.id[0])])

    def attempt(self, how: Attempt, rows: np.ndarray, rivals: np.ndarray) -> float:
        """Searches inside each example's nearest break. Returns the mean share that it gained."""
        hunt = self._hunt
        before, starts = hunt.best.distance[rows], hunt.problems.x[rows]
        radii = np.where(np.isfinite(before), before, 0)
        for job, row in enumerate(rows if how.start != "input" else ()):
            ball = replace(hunt.engine.threat, radius=radii[job])
            starts[job] = scrambled(how.start, starts[job], hunt.nearest[row], ball, self._random)
        rounds = np.full(len(rows), self._random.integers(2**30), np.int32)
        plan = _order(how, starts, radii, rivals)
        after = hunt.search(Shrink(), rows, False, plan=plan, round=rounds).distance
        nearer = after < before
        best = nearer & (after <= hunt.best.distance[rows])
        self.aimed[rows[best]] = rivals[best]
        return float((1 - after[nearer] / before[nearer]).sum() / max(len(rows), 1))


def _order(how: Attempt, starts: np.ndarray, radii: Any, rivals: Any) -> Order:
    def each(value: Any, dtype: type = np.float32) -> np.ndarray:
        return np.full(len(starts), value, dtype)

    return Order(
        starts,
        each(radii),
        each(rivals, np.int32),
        each(how.steps, np.int32),
        Pace(*map(each, how.pace)),
    )
