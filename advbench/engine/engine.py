"""A model under attack: searches, checks, and the count of every pass."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from typing import Any

import jax
import numpy as np

from advbench.attacks.base import Attack, Problem
from advbench.engine.background import shape_of
from advbench.engine.compile import build_machine
from advbench.engine.examine import NoGradients, examine, model_failure, require_gradients
from advbench.engine.lane import Found, Machine, nothing_found, run_lane
from advbench.engine.layout import choose_layout, threads
from advbench.engine.predict import Outputs, Predictor
from advbench.engine.step import Lens, Program, Rules
from advbench.errors import InputError
from advbench.goal import Goal
from advbench.keys import example_seeds
from advbench.models import Model
from advbench.models.model import Function
from advbench.threat import Threat

SEARCH_DRAWS = 8  # passes averaged per point, while attacking a random model

Aimed = tuple[Lens, Any] | None  # a lens and its parameters


class Engine:
    """Runs attacks on one model under one threat. `examples` is the size of the data set."""

    def __init__(
        self,
        model: Model,
        threat: Threat,
        shape: tuple[int, ...],
        examples: int,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> None:
        self.model, self.threat, self.seed = model, threat, seed
        self.on_progress: Callable[[int, int], Any] = lambda done, total: None
        self.offers = model.offers
        self._machines: dict[Any, Machine] = {}
        self._inner: list[Engine | None] = []  # once it has been looked for
        self.backward_passes = 0
        self.outputs: str | None = None  # "logits", "probabilities" or "labels", after `first_pass`
        self.noise = 0.0  # standard deviation of the logits between passes
        self.examples, self._search_rows = examples, 0
        if model.input_shape not in (None, shape):
            raise InputError(
                f"The model takes inputs of shape {model.input_shape}, but the examples have shape "
                f"{shape}. Bring them to that shape; images go as height × width × channels."
            )
        function = model.function
        try:
            params = jax.device_put(model.params) if function.traceable else model.params
            function, anatomy = examine(function, params, shape)
            self.anatomy = anatomy
            self.blocks_gradients = anatomy is not None and anatomy.blocks_gradients
            self.outputs = "probabilities" if function.unwrapped else None
            self._search_rows += anatomy.rows if anatomy else 0
            self.layout = choose_layout(
                anatomy, function.traceable, math.prod(shape), examples, batch_size
            )
            rows = min(self.layout.rows, math.ceil(examples / self.layout.lanes))
            self._predictor = Predictor(function, params, shape, self.layout._replace(rows=rows))
        except Exception as error:
            raise model_failure(error, shape, function.traceable) from error

    @property
    def function(self) -> Function:
        """The model's, as examined, and after `first_pass` as settled."""
        return self._predictor.function

    @property
    def params(self) -> Any:
        return self._predictor.params

    @property
    def forward_passes(self) -> int:
        return self._predictor.rows + self._search_rows

    @property
    def widest_margin(self) -> float:
        """The margin where probabilities are exactly 0 and 1. Logits have no such limit."""
        function = self._predictor.function
        if function.outputs != "probabilities" or function.votes:
            return math.inf
        certain = np.ones((1, 1), np.float32 if "gradients" in self.model.offers else np.float64)
        return float(np.ptp(function.logits(certain))) - 1e-3

    @property
    def classes(self) -> int:
        """After `first_pass`. For a model that gives only labels, those that are known."""
        return max(self._predictor.function.columns, 2)

    @property
    def row_seconds(self) -> float:
        """The time of a forward pass, per row, at the best seen so far."""
        return self._predictor.row_seconds / self.layout.lanes

    @property
    def draws(self) -> int:
        """The passes that are averaged for each point of a search."""
        return SEARCH_DRAWS if self._predictor.random else 1

    def first_pass(self, x: np.ndarray, ids: np.ndarray) -> Outputs:
        """Predicts some examples, and learns what the outputs are and whether they vary."""
        predictor, seeds = self._predictor, example_seeds(self.seed, ids)
        # The repeat has other neighbours, so it also shows statistics taken over the batch.
        repeated = np.arange(min(len(x), 16))[::-1]
        try:
            scores, features = predictor.raw(x, seeds)
            again, _ = predictor.raw(x[repeated], seeds[repeated], draw=1)
        except Exception as error:
            raise model_failure(error, x.shape[1:], predictor.function.traceable) from error
        predictor.function = predictor.function.settled(scores)
        self.outputs = self.outputs or predictor.function.outputs
        unwrapped = predictor.function.without_softmax(predictor.params, x[:2])
        if unwrapped != predictor.function:
            predictor.use(unwrapped)
            return self.first_pass(x, ids)
        logits = predictor.function.logits(scores)
        with np.errstate(invalid="ignore"):
            change = np.nan_to_num(
                logits[repeated] - predictor.function.logits(again), posinf=0, neginf=0
            )
        if np.abs(change).max() > 1e-3 * np.abs(logits[np.isfinite(logits)]).max(initial=0):
            self.noise = float(np.sqrt((change**2).mean() / 2))
        predictor.random |= self.noise > 0
        return predictor(x, seeds) if predictor.random else Outputs(logits, features)

    def inner(self, x: np.ndarray, ids: np.ndarray) -> "Engine | None":
        """An engine for the model up to a softmax that further layers follow, if it has one."""
        if not self._inner:
            hidden = self.anatomy is not None and self.anatomy.may_hide_softmax and self.draws == 1
            part = self.function.up_to_softmax(self.params, x) if hidden else None
            self._inner = [None]
            if part is not None:
                model = replace(self.model, function=part, params=self.params)
                inner = Engine(model, self.threat, x.shape[1:], self.examples, self.seed)
                inner.first_pass(x, ids)
                self._inner, inner._inner = [inner], [None]
        return self._inner[0]

    @contextmanager
    def counting(self, other: "Engine") -> Iterator[None]:
        """Counts the other's passes as its own."""
        forward, backward = other.forward_passes, other.backward_passes
        yield
        self._search_rows += other.forward_passes - forward
        self.backward_passes += other.backward_passes - backward

    def predict(self, x: np.ndarray, ids: np.ndarray) -> Outputs:
        return self._predictor(x, example_seeds(self.seed, ids))

    def votes(self, x: np.ndarray, ids: np.ndarray, first: int, count: int) -> np.ndarray:
        """How often a random model predicts each class, in `count` draws from number `first` on."""
        seeds, votes = example_seeds(self.seed, ids), np.zeros((len(x), self.classes + 1), int)
        total, step = len(x) * count, min(max(2**23 // x[0].size, 16), 2**14)
        for start in range(0, total, step):
            rows, draws = np.divmod(np.arange(start, min(start + step, total)), count)
            logits = self._predictor.once(x[rows], seeds[rows], first + draws).logits
            np.add.at(votes, (rows, logits.argmax(axis=1)), 1)
        return votes

    def problems(self, x: np.ndarray, logits: np.ndarray, goal: Goal, ids: np.ndarray) -> Problem:
        """Packs a batch of examples for `search`."""
        return make_problems(x, logits, goal, self.threat, ids, example_seeds(self.seed, ids))

    def blank_problem(self, shape: tuple[int, ...], targeted: bool) -> Any:
        """A problem to compile for, if the number of classes is known yet."""
        function, zero = self._predictor.function, np.zeros(1, int)
        labels = function.outputs == "labels"
        if not function.columns or (labels and self.outputs is None):
            return None
        x = np.zeros((1, *shape), np.float32)
        logits = np.zeros((1, self.classes + labels), np.float32)
        return self.problems(x, logits, Goal(zero, zero if targeted else None), zero)

    def search(
        self,
        attack: Attack[Any],
        jobs: Problem,
        stop_early: bool,
        expected: int | None = None,
        lens: Aimed = None,
    ) -> Found:
        """Runs the attack once per job. In the result, `steps` counts the points asked for.

        Nothing that it returns counts until `check` has passed it.
        """
        if not len(jobs.x):
            return nothing_found(jobs)
        machine = self.prepare(attack, jobs, expected, lens)
        found = nothing_found(jobs, machine.empty.record.summary.shape[1:])
        # Three standard deviations of the difference of two averaged logits.
        noise = 0 if lens else 3 * self.noise * math.sqrt(2 / SEARCH_DRAWS)
        rules = Rules(
            np.bool_(stop_early),
            np.float32(self.layout.rounding),
            np.float32(noise),
            lens and lens[1],
        )
        rows = self._run_lanes(machine, jobs, rules, found)
        self._search_rows += rows
        self.backward_passes += rows * machine.gradients
        if stop_early:
            _forget_later_jobs(jobs, found)
        if self._predictor.random and not lens:
            self._measure_again(attack, jobs, found)
        return found._replace(
            steps=found.steps * machine.points, first=found.first * machine.points
        )

    def prepare(
        self, attack: Attack[Any], jobs: Problem, expected: int | None = None, lens: Aimed = None
    ) -> Machine:
        """Starts compiling the attack in the background, unless that has been done.

        There are no more slots than the jobs `expected` at a time: by default, one per example.
        """
        predictor, layout = self._predictor, self.layout
        view, fitted = lens or (None, None)
        program = Program(attack, predictor.function, self.draws, layout.steps_per_call, view)
        most = math.ceil((expected or self.examples) / layout.lanes)
        most = most if jobs.plan is None else min(most, layout.wave)
        job = jobs.take(np.arange(1))
        rows = layout.rows if attack.needs == "gradients" else layout.forward_rows
        key = program, most, jax.tree.structure(job), *map(shape_of, jax.tree.leaves(fitted))
        try:
            if key not in self._machines:
                self._machines[key] = build_machine(
                    program, predictor.params, job, Rules(fitted=fitted), rows, most
                )
        except Exception:
            if attack.needs == "gradients" and predictor.function.traceable:
                require_gradients(predictor.function, predictor.params, job.x, job.seed)
            raise
        return self._machines[key]

    def can_run(self, attack: Attack[Any], jobs: Problem, lens: Aimed = None) -> bool:
        """Prepares the attack, unless it needs gradients that the model turns out to lack."""
        try:
            if attack.needs in self.offers:
                self.prepare(attack, jobs, lens=lens)
                return True
        except NoGradients:
            self.offers = self.offers[1:]
        return False

    def require_feature_gradients(self, x: np.ndarray, outputs: Outputs) -> None:
        """A host may take its gradients from a twin, which must have the same features."""
        function, expected = self.function, outputs.features
        if function.traceable or "gradients" not in self.offers or expected is None or self.noise:
            return
        found = function.apply.pull(self.params, x, None, True)[0][:, function.columns :]
        self._search_rows += len(x)
        tolerance = 1e-2 * np.abs(expected).max()
        if found.shape != expected.shape or np.abs(found - expected).max() > tolerance:
            raise InputError(
                "These features have no gradients, so no attack can follow a detector on them. "
                "Leave out the features option, or attack with square."
            )

    def check(self, problems: Problem, points: np.ndarray) -> tuple[np.ndarray, Outputs]:
        """Which placed points are real breaks: inside ball and box, and meeting the goal."""
        if not self.threat.allows(problems.original, points).all():
            raise InputError(
                "An attack returned a point outside the threat, so its results were discarded. "
                "Pass each point through problem.threat.project."
            )
        outputs = self._predictor(points, problems.seed)
        return problems.goal.met(outputs.logits), outputs

    def measure(self, problems: Problem, points: np.ndarray) -> np.ndarray:
        """The distance of each placed point that meets the goal, whatever the radius; else ∞."""
        x, met = (
            problems.original,
            problems.goal.met(self._predictor(points, problems.seed).logits),
        )
        met &= replace(self.threat, radius=1e18).allows(x, points)
        return np.where(met, self.threat.distance(x, points), np.inf)

    def _run_lanes(self, machine: Machine, jobs: Problem, rules: Rules, found: Found) -> int:
        retired: list[int] = []
        cancelled = Event()
        total = len(jobs.x)

        def lane(order: np.ndarray) -> int:
            return run_lane(machine, jobs, np.sort(order), rules, found, progress, cancelled)

        def progress(count: int) -> None:
            retired.append(count)
            if len(retired) % 8 == 1:
                self.on_progress(sum(retired), total)

        # A fixed split keeps the pass counts repeatable and the jobs of an example together.
        lanes = min(self.layout.lanes, math.ceil(total / len(machine.empty.active)))
        orders = np.array_split(np.argsort(jobs.id, kind="stable"), lanes)
        if lanes == 1:
            return lane(orders[0])
        running = [threads().submit(lane, order) for order in orders]
        try:
            return sum(future.result() for future in running)
        finally:
            cancelled.set()
            wait(running)

    def _measure_again(self, attack: Attack[Any], jobs: Problem, found: Found) -> None:
        """Replaces the noisy margins of a search by means over many fresh draws."""
        ran = np.flatnonzero(found.margin < np.inf)
        if not ran.size:
            return
        jobs = jobs.take(ran)
        logits: Any = self._predictor(jobs.placed(found.point[ran]), ~jobs.seed, 32).logits
        found.margin[ran] = jax.vmap(attack.rank)(logits, jobs)
        found.broken[ran] &= jobs.goal.met(logits)


def _forget_later_jobs(jobs: Problem, found: Found) -> None:
    """Whether a job ran after its example's first breaking job depends on the number of slots."""
    broken = set()
    for job, example in enumerate(jobs.id):
        if example in broken:
            found.margin[job], found.distance[job], found.broken[job] = np.inf, np.inf, False
        elif found.broken[job]:
            broken.add(example)


def make_problems(x: Any, logits: Any, goal: Goal, threat: Threat, ids: Any, seeds: Any) -> Problem:
    """A batch of problems in their first round."""
    x, threats, anchor = threat.localised(x)
    goal, ids = jax.tree.map(lambda leaf: leaf.astype(np.int32), (goal, ids))
    return Problem(x, logits, goal, threats, ids, seeds, np.zeros(len(x), np.int32), None, anchor)
