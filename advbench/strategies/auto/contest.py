"""The contestants of `auto`: one for each pair of an example and a class to raise."""

from collections.abc import Sequence

import numpy as np

from advbench.attacks.climb import Climb, Plan
from advbench.strategies.auto.heats import Heat, scrambled
from advbench.strategies.base import Hunt

WAVE = 32  # contestants run in multiples of this, which leaves few slots idle


class Contest:
    """Contestant `c` is example `c // width` against its rival number `c % width`.

    Its lead is the true class's logit less the rival's, at the best point so far.
    """

    def __init__(self, hunt: Hunt, rivals: int) -> None:
        self._hunt, problems = hunt, hunt.problems
        logits, goal = problems.logits.astype(np.float64), problems.goal
        if goal.target is None:
            gaps = np.take_along_axis(logits, goal.label[:, None], axis=1) - logits
            gaps[np.arange(len(gaps)), goal.label] = np.nan  # It sorts last.
            self._rival = np.argsort(gaps, kind="stable")[:, : min(rivals, gaps.shape[1] - 1)]
            self._clean_lead = np.take_along_axis(gaps, self._rival, axis=1)
        else:
            self._rival = np.full((len(logits), 1), -1)
            self._clean_lead = goal.margins(logits)[:, None]
        self._clean_lead = np.minimum(self._clean_lead, 1e30)
        self._lead = self._clean_lead.copy()
        self._points: dict[int, np.ndarray] = {}
        self._searches = 0
        self.width = self._rival.shape[1]
        self._finals = np.zeros(self._lead.size, int)  # how many each contestant has run in
        self._withdrawn = np.zeros(len(logits), bool)
        self.random = np.random.default_rng([hunt.engine.seed, int(problems.id[0])])

    def of(self, rows: np.ndarray, rivals: slice = slice(None)) -> np.ndarray:
        """The contestants of these examples, the likeliest rivals first."""
        return (rows * self.width + np.arange(self.width)[rivals, None]).ravel()

    @property
    def survivors(self) -> np.ndarray:
        return np.flatnonzero(~self._hunt.best.broken & ~self._withdrawn)

    @property
    def dropped(self) -> np.ndarray:
        """The survivors that took next to no part in the finals."""
        return self.survivors[self._finals.reshape(-1, self.width)[self.survivors].sum(axis=1) < 3]

    @property
    def unprobed(self) -> np.ndarray:
        contestants = self.of(self.survivors)
        return contestants[[contestant not in self._points for contestant in contestants]]

    def withdraw(self, rows: np.ndarray) -> None:
        """Spends no more gradients on these examples."""
        self._withdrawn[rows] = True

    def race(
        self, heat: Heat, budget: float, caution: float, entrants: np.ndarray | None = None
    ) -> float:
        """Runs contestants in waves, the nearest first, for up to `budget` passes per survivor.

        Each wave shows how much this heat gains on this model. The race ends once those who wait
        are further from breaking than `caution` times the greatest gain. Returns that reach.
        """
        survivors, scale = self.survivors, self._scale()
        distances = self._lead.ravel() / scale
        waiting = self.of(survivors) if entrants is None else entrants
        waiting = waiting[np.argsort(distances[waiting], kind="stable")]
        places = _whole_waves(budget * max(len(survivors), 2 * WAVE) / (heat.steps + 1))
        size, reach = WAVE, 0.0
        while size > 0:
            wave, waiting = waiting[:size], waiting[size:]
            self.run(wave, heat)
            gains = distances[wave] - self._lead.flat[wave] / scale[wave]
            reach, places = max(reach, caution * gains.max(initial=0)), places - size
            waiting = waiting[~self._hunt.best.broken[waiting // self.width]]
            size = min(places, 4 * size, _whole_waves((distances[waiting] < reach).sum()))
        return reach

    def final(self, heats: Sequence[Heat], places: int, reach: float) -> bool:
        """Restarts the nearest contestants, each with the next heats in turn. True if any breaks.

        A contestant's distance counts for more with each try, so the very nearest take several
        places. None that is beyond `reach` takes any.
        """
        survivors = self.survivors
        entrants = self.of(survivors)
        tries = self._finals[entrants] + np.arange(len(heats))[:, None]
        costs = (self._lead.ravel() / self._scale() + 0.003)[entrants] * (1 + tries)
        chosen = np.argsort(costs, axis=None, kind="stable")[: min(places, (costs < reach).sum())]
        contestants = entrants[chosen % max(len(entrants), 1)]
        self.run(contestants, [heats[count % len(heats)] for count in tries.flat[chosen]])
        np.add.at(self._finals, contestants, 1)
        return len(self.survivors) < len(survivors)

    def run(self, contestants: np.ndarray, heats: Heat | list[Heat]) -> None:
        heats = heats if isinstance(heats, list) else [heats] * len(contestants)
        rows, self._searches = contestants // self.width, self._searches + 1
        starts = self._hunt.problems.x[rows]
        for job, (contestant, heat) in enumerate(zip(contestants, heats, strict=True)):
            starts[job] = self._start(contestant, heat.start)
        found = self._hunt.search(
            Climb(),
            rows,
            plan=make_plan(starts, self._rival.flat[contestants], heats),
            round=np.full(len(rows), self._searches, np.int32),
        )
        for job, contestant in enumerate(contestants):
            if contestant not in self._points or found.margin[job] < self._lead.flat[contestant]:
                self._lead.flat[contestant] = min(found.margin[job], self._lead.flat[contestant])
                self._points[contestant] = found.point[job].copy()

    def _scale(self) -> np.ndarray:
        """The unit of each contestant's distance: the most that a lead of its example has fallen.

        It is at least the median of that, since an example on a plateau can fall as others do.
        """
        fallen = (self._clean_lead - self._lead).max(axis=1)
        return np.maximum(fallen, max(np.median(fallen), 1e-100)).repeat(self.width)

    def _start(self, contestant: int, start: str) -> np.ndarray:
        row, rival = divmod(contestant, self.width)
        if start == "rival" and self.width > 1:  # An output-diversified start, already paid for.
            rival = (rival + self.random.integers(1, min(self.width, 4))) % self.width
        elif start == "rival":
            start = "random"
        x = self._hunt.problems.x[row]
        point = self._points.get(row * self.width + rival, x)
        return scrambled(start, x, point, self._hunt.engine.threat, self.random)


def make_plan(starts: np.ndarray, rivals: np.ndarray, heats: Sequence[Heat]) -> Plan:
    def column(field: str, dtype: type = np.float32) -> np.ndarray:
        return np.array([getattr(heat, field) for heat in heats], dtype)

    shares = map(column, ("size", "softness", "jitter", "through"))
    return Plan(starts, rivals.astype(np.int32), column("steps", np.int32), *shares)


def _whole_waves(count: float) -> int:
    return WAVE * int(np.ceil(count / WAVE))
