"""`evaluate`: from a model and data to a `Run`."""

import dataclasses
import platform
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np

from advbench import __version__
from advbench.attacks.base import Attack, Method
from advbench.data import Data, Inputs, checked_labels
from advbench.engine import Engine
from advbench.errors import InputError, require_count
from advbench.evaluation.clean import checked_goal, clean_pass, companion, fit_detectors
from advbench.evaluation.scoring import Scoring
from advbench.evaluation.trial import Block, Cost, Trial
from advbench.goal import Goal
from advbench.models.adapters import as_model
from advbench.progress import Update, progress_bar
from advbench.store.files import REPORT, RUN_FILES, load_run, points_path, save_run
from advbench.store.folder import Points, staged
from advbench.store.results import Result, Run, Table, concatenated
from advbench.strategies import Strategy, choose_methods
from advbench.threat import Threat

SHOWN = 4  # broken examples per attack whose originals are kept for the report


def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    threat: str,
    attacks: str | Method | Iterable[str | Method] | None = None,
    target: Any = None,
    fit_data: Any = None,
    outliers: Mapping[str, Any] | None = None,
    bounds: tuple[float, float] = (0, 1),
    verdict_only: bool = False,
    seed: int = 0,
    out: str | Path | None = None,
    batch_size: int | None = None,
) -> Run:
    """Attacks `model` on the examples `x` with labels `y`, and scores every attacked set.

    Args:
        model: From `from_jax`, `from_flax`, `from_function` or `load_model`.
        x: `[examples, *shape]` within `bounds`, or uint8 pixels; or what `load_data` returns.
        y: One class index per example.
        threat: `"linf:8/255"`, `"l2:0.5"` or `"l0:40"`.
        attacks: Names such as `"pgd:steps=100"`, or instances. The default is `"auto"`.
        target: A class, or one per example. Only reaching it then counts as a break.
        fit_data: `(x, y)` to fit the detectors on. Without it they are cross-fitted.
        outliers: Further sets to score, by name.
        bounds: The least and the greatest valid input value.
        verdict_only: Stop each example at its first break, and skip calibration and OOD scores.
        seed: Decides every random draw.
        out: A folder for the report and the results. It must not hold another run.
        batch_size: Rows per call of the model. The default suits the model and the device.
    """
    began = time.perf_counter()
    data = Data.of(x, y)
    model = as_model(model)
    if model.class_names is None:
        model = dataclasses.replace(model, class_names=data.class_names)
    allowed = Threat.parse(threat, bounds)
    methods = choose_methods(attacks, model, allowed.norm, target is not None)
    require_count("seed", seed, 0)
    if batch_size is not None:
        require_count("batch_size", batch_size)
    if verdict_only and (fit_data is not None or outliers):
        raise InputError(
            "verdict_only skips the OOD scores. Drop it, or drop fit_data and outliers."
        )
    inputs = Inputs(data.x, allowed.lower, allowed.upper)
    labels = checked_labels(data.y, len(inputs))

    with (
        nullcontext() if out is None else staged(out, RUN_FILES) as folder,
        progress_bar() as update,
    ):
        engine = Engine(model, allowed, inputs.shape, len(inputs), seed, batch_size)
        job = _Job(engine, inputs, labels, target, update)
        job.compile_ahead(methods.values())
        job.read_clean_set(verdict_only, fit_data, outliers or {})
        job.compile_ahead(methods.values())  # The clean pass may have changed what is needed.
        job.cost.seconds = time.perf_counter() - began
        setup = {
            "model": model.name,
            "data": data.name,
            "rows": None if data.rows is None else data.rows.tolist(),
            "threat": "".join(threat.lower().split()),
            "bounds": [allowed.lower, allowed.upper],
            "target": job.describe_target(),
            "verdict_only": bool(verdict_only),
            "seed": int(seed),
            "batch_size": batch_size,
            "fit_data": None if fit_data is None else getattr(fit_data, "name", "arrays"),
            "detectors": None if job.scoring is None else job.scoring.method,
            "class_names": model.class_names,
            "device": jax.devices()[0].device_kind,
            "versions": {
                "advbench": __version__,
                "jax": jax.__version__,
                "python": platform.python_version(),
            },
        }
        run = job.attack(methods, folder, setup)
        if folder is not None:
            from advbench.report import write_report

            save_run(run, folder)
            write_report([load_run(folder)], folder / REPORT)
    return run if out is None else load_run(out)


class _Job:
    def __init__(
        self, engine: Engine, inputs: Inputs, labels: np.ndarray, target: Any, update: Update
    ) -> None:
        self._engine, self._inputs, self._update = engine, inputs, update
        self._goal = Goal(labels, target)
        self._outliers: dict[str, Table] = {}
        self.scoring: Scoring | None = None
        self.cost = Cost()

    def read_clean_set(
        self, verdict_only: bool, fit_data: Any, outliers: Mapping[str, Any]
    ) -> None:
        engine, inputs = self._engine, self._inputs
        if not isinstance(outliers, Mapping):
            raise InputError('Give outliers by name, as in {"svhn": x}.')
        others = {
            str(name): companion(x, str(name), inputs, engine) for name, x in outliers.items()
        }
        fit = None
        if fit_data is not None:
            if not isinstance(fit_data, Data | tuple | list) or len(pair := list(fit_data)) != 2:
                raise InputError("Give fit_data as a pair (x, y).")
            fit = companion(pair[0], "fit_data", inputs, engine), pair[1]
        self._update("clean set", 0)
        with self.cost.of(engine):
            self._clean = clean_pass(engine, inputs, features=not verdict_only)
            self._goal = checked_goal(*self._goal, engine.model, self._clean.logits.shape[1])
            if verdict_only:
                return
            self.scoring = fit_detectors(engine, inputs, self._clean, self._goal.label, fit)
            for name, source in others.items():
                outputs = (engine.predict(source.read(ids), ids) for ids in source.blocks())
                self._outliers[name] = concatenated([self.scoring.ood(part) for part in outputs])

    def describe_target(self) -> int | str | None:
        if self._goal.target is None:
            return None
        return int(self._goal.target[0]) if np.ptp(self._goal.target) == 0 else "per example"

    def attack(self, methods: dict[str, Method], folder: Path | None, setup: dict[str, Any]) -> Run:
        engine, inputs = self._engine, self._inputs

        def points(name: str | None) -> Points:
            return Points((len(inputs), *inputs.shape), folder and points_path(folder, name))

        worst, alone = points(None), len(methods) == 1
        trials = [
            Trial(name, method, engine, self.scoring, worst if alone else points(name))
            for name, method in methods.items()
        ]
        tables, originals, shown = [], {}, dict.fromkeys(methods, 0)
        blocks = inputs.blocks()
        for number, ids in enumerate(blocks):
            block = Block(ids, inputs.read(ids), self._clean.take(ids), self._goal.take(ids))
            tables.append(block.table(self.scoring))
            chosen, lowest = block.x.copy(), np.full(len(ids), np.inf)
            for index, trial in enumerate(trials):
                self._announce(trial.name, number * len(trials) + index, len(blocks) * len(trials))
                found, broken, margins = trial.attack(block)
                # A tie between two classes can be a break, so breaks go first at any margin.
                margins = np.where(broken, np.minimum(margins, -1e-300), margins)
                lower = margins < lowest
                chosen[lower], lowest[lower] = found[lower], margins[lower]
                for row in np.flatnonzero(broken)[: SHOWN - shown[trial.name]]:
                    originals[int(ids[row])] = block.x[row].copy()
                    shown[trial.name] += 1
            if not alone:
                worst.add(ids, chosen)
        clean = Result("clean", concatenated(tables), **dataclasses.asdict(self.cost))
        results = {trial.name: trial.result(clean) for trial in trials}
        return Run(clean, results, worst.array, setup, self._notes(), self._outliers, originals)

    def compile_ahead(self, methods: Iterable[Method]) -> None:
        """Also shows a fault in the last attack before the first has run."""
        engine = self._engine
        blank = engine.blank_problem(self._inputs.shape, self._goal.target is not None)
        if blank is None or engine.threat.radius == 0:
            return
        for method in methods:
            if isinstance(method, Attack):
                engine.prepare(method, blank)
            elif isinstance(method, Strategy):
                method.prepare(engine, blank)

    def _announce(self, name: str, stage: int, stages: int) -> None:
        def report(done: int, total: int) -> None:
            self._update(name, (stage + done / total) / stages)

        self._engine.on_progress = report
        report(0, 1)

    def _notes(self) -> list[str]:
        notes = []
        if self._engine.outputs == "probabilities":
            notes.append(
                "The model returns probabilities, as after a final softmax. The attacks use the "
                "logits behind them."
            )
        if self._engine.noise:
            notes.append(
                f"The model's outputs are random (noise of about {self._engine.noise:.2g} on the "
                "logits). Gradients are averaged over draws, and a prediction is the class that "
                "leads on average, so one lucky draw is no break."
            )
        return notes
