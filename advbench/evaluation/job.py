"""One evaluation from start to end: the check, the clean pass, each attack on each block."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from advbench.attacks.base import Attack, Method
from advbench.data import Data, Inputs
from advbench.defenses.certificates.certifier import Certifier
from advbench.engine import Engine
from advbench.errors import InputError, listed
from advbench.evaluation import intake
from advbench.evaluation.clean import clean_pass, sample_pass
from advbench.evaluation.diagnosis import diagnose
from advbench.evaluation.export import Export
from advbench.evaluation.others import Others
from advbench.evaluation.pursuit import Pursuit, Visit, pursuits
from advbench.evaluation.request import Request
from advbench.evaluation.scoring import Scoring
from advbench.evaluation.trial import AwareTrial, Block, Cost, Trial
from advbench.models import Model
from advbench.progress import Update, announce, duration
from advbench.store.files import points_path
from advbench.store.folder import Points
from advbench.store.results import Result, Run
from advbench.store.scores import Table, concatenated
from advbench.strategies import Strategy
from advbench.strategies.context import Context, planned

SHOWN = 4  # broken examples per attack whose originals are kept for the report
_COMPILING_SECONDS, _STEP_SECONDS_PER_VALUE, _SETS = 2, 4e-9, 75


class Job:
    def __init__(self, engine: Engine, data: Data, inputs: Inputs, update: Update) -> None:
        self._engine, self._data, self._inputs, self._update = engine, data, inputs, update
        self._pursuits: list[Pursuit] = []
        self._notes = [*data.notes, *engine.model.notes]
        self._surrogates: tuple[Engine, ...] = ()
        self._bare: Engine | None = None
        self.certifier: Certifier | None = None
        self.scoring: Scoring | None = None
        self.cost = Cost()

    def check(self, target: Any, strict: bool | None) -> None:
        """Tries the model on a sample, and stops at what would make the verdict meaningless."""
        engine, data = self._engine, self._data
        self._update("checking", 0)
        with self.cost.of(engine):
            self._sample = sample = sample_pass(engine, self._inputs)
            engine.model = intake.with_class_names(engine.model, data, engine.classes)
            self._goal = intake.checked_goal(data, target, engine.model, engine.classes)
            labels = self._goal.label[sample.ids]
            self._accuracy = (sample.outputs.logits.argmax(axis=1) == labels).mean()
            doubt = diagnose(engine, sample, labels)
        if doubt is None:
            return
        if doubt.certain and (strict or (strict is None and self._accuracy > 0)):
            raise InputError(
                f"{doubt.message} To go on regardless, pass --no-check (in Python, check=False)."
            )
        self._notes.append(doubt.message)

    def add_surrogates(self, models: list[Model]) -> None:
        """They must read the same inputs, and give the same classes in the same order."""
        engine, (ids, x, _) = self._engine, self._sample
        for model in models:
            surrogate = Engine(
                model, engine.threat, self._inputs.shape, engine.examples, engine.seed
            )
            predicted = surrogate.first_pass(x, ids).logits.argmax(axis=1)
            if (
                "gradients" not in model.offers
                or surrogate.classes < engine.classes
                or (surrogate.classes > engine.classes and engine.outputs != "labels")
            ):
                raise InputError(
                    f"The surrogate {model.name} gives {model.offers[0]} for {surrogate.classes} "
                    f"classes. Choose one with gradients, and the model's {engine.classes} classes."
                )
            self._surrogates += (surrogate,)
            accuracy = (predicted == self._goal.label[ids]).mean()
            self._notes.append(
                f"The surrogate {model.name} has a clean accuracy of {accuracy:.1%}."
            )

    def add_bare(self, model: Model) -> None:
        """The model without its wrappers."""
        engine, (ids, x, _) = self._engine, self._sample
        self._bare = Engine(model, engine.threat, self._inputs.shape, engine.examples, engine.seed)
        self._bare.first_pass(x[:16], ids[:16])

    def announce(self, methods: Iterable[Method], request: Request) -> None:
        engine, inputs = self._engine, self._inputs
        if engine.threat.radius == 0:
            return
        problems = engine.blank_problem(inputs.shape, self._goal.target is not None)
        work = sum(method.work(problems, engine.offers) for method in methods)
        shifted = sum(_SETS if one == "all" else 5 for one in listed(request.corruptions))
        aims = sum(request.pursuits_of(*goal) for goal in request.goals)
        again = sum(
            min(one.work(problems, engine.offers), 100 if isinstance(one, Strategy) else np.inf)
            for one in request.pursuers(methods)
        )
        passes = len(inputs) * (1 + self._accuracy * (1 + work) + aims * again + shifted)
        row = engine.row_seconds + _STEP_SECONDS_PER_VALUE * np.prod(inputs.shape)
        seconds = _COMPILING_SECONDS + passes * row * engine.draws
        announce(
            f"Checked {len(self._sample.ids):,} of {len(inputs):,} examples of shape "
            f"{'×'.join(map(str, inputs.shape))}: {self._accuracy:.1%} correct. The model is "
            f"{'random' if engine.noise else 'deterministic'} and gives {engine.offers[0]}. "
            f"Expect up to about {duration(seconds)}."
        )

    def read_clean_set(self, scored: bool, request: Request, methods: Iterable[Method]) -> None:
        """Also fits what scores it, and reads the other sets."""
        engine, inputs = self._engine, self._inputs
        self._others = Others(engine, self._data, inputs, request, self._notes)
        self._update("clean set", 0)
        with self.cost.of(engine):
            self._clean = clean_pass(engine, inputs, self._sample, features=scored)
            if scored:
                self.scoring = Scoring(
                    request, *self._others.fitting(self._clean, self._goal.label)
                )
                context = Context(False, self._sample)
                able = request.pursuers(methods)
                self._pursuits = pursuits(request, able, engine, self.scoring, context)

    def describe_target(self) -> int | str | None:
        if self._goal.target is None:
            return None
        return int(self._goal.target[0]) if np.ptp(self._goal.target) == 0 else "per example"

    def attack(self, methods: dict[str, Method], folder: Path | None, setup: dict[str, Any]) -> Run:
        engine, inputs = self._engine, self._inputs

        def points(name: str | None) -> Points:
            path = folder and points_path(folder, name)
            return Points(tuple(inputs.source.shape), path, inputs.channels_first)

        aware = [one for one in self._pursuits if one.aim.name != "familiar"]
        worst, alone = points(None), len(methods) + len(aware) == 1
        trials: list[Trial | AwareTrial] = [
            Trial(
                name,
                method,
                engine,
                self.scoring,
                Context(setup["verdict_only"], self._sample, self._surrogates, self._bare),
                worst if alone else points(name),
                keeps=bool(aware),
            )
            for name, method in methods.items()
        ]
        trials += [AwareTrial(pursuit, points(pursuit.name)) for pursuit in aware]
        tables, originals, shown = [], {}, dict.fromkeys(methods, 0)
        for number, (ids, outputs) in enumerate(self._clean):
            block = Block(ids, inputs.read(ids), outputs, self._goal.take(ids), engine.classes)
            tables.append(block.table(self.scoring) | self._certified(block, number))
            chosen, lowest = block.x.copy(), np.full(len(ids), np.inf)
            known: list[Visit] = []
            for index, trial in enumerate(trials):
                self._follow(
                    trial.name, number * len(trials) + index, len(self._clean) * len(trials)
                )
                found, broken, margins = trial.attack(block, known)
                # A tie between two classes can be a break, so breaks go first at any margin.
                margins = np.where(broken, np.minimum(margins, -1e-300), margins)
                lower = margins < lowest
                chosen[lower], lowest[lower] = found[lower], margins[lower]
                for row in np.flatnonzero(broken)[: SHOWN - shown.get(trial.name, SHOWN)]:
                    originals[int(ids[row])] = block.x[row].copy()
                    shown[trial.name] += 1
            if not alone:
                worst.add(ids, chosen)
        others, scoring = self._others, self.scoring
        familiar = [one for one in self._pursuits if one not in aware]
        with self.cost.of(engine):
            corrupted = others.corrupted(self._goal, scoring, self._update)
            outliers = others.outliers(scoring, familiar, self._follow) if scoring else {}
            arrays = others.plane(scoring, self._sample.x) if scoring else {}
        cost = dataclasses.asdict(self.cost)
        clean = Result("clean", concatenated(tables), arrays=arrays, recall=setup["recall"], **cost)
        return Run(
            clean,
            {trial.name: trial.result(clean) for trial in trials},
            worst.array,
            setup,
            self._notes + self._model_notes(),
            outliers,
            originals,
            corrupted={
                key: Result("{}:{}".format(*key), table, baseline=clean)
                for key, table in corrupted.items()
            },
        )

    def export(self, run: Run, formats: list[str], folder: Path) -> Run:
        """The passes that it takes count with those of the clean set."""
        export = Export(self._engine, self._inputs, self._goal, points_path(folder, None))
        self._update("exporting", 1)
        with self.cost.of(self._engine):
            exports = {name: export.write(name, folder, run.broken) for name in formats}
        clean = dataclasses.replace(run.clean, **dataclasses.asdict(self.cost))
        return dataclasses.replace(run, clean=clean, exports=exports)

    def compile_ahead(self, methods: Iterable[Method], targeted: bool) -> None:
        """Also shows a fault in the last attack before the first has run."""
        engine = self._engine
        blank = engine.blank_problem(self._inputs.shape, targeted)
        if blank is None or engine.threat.radius == 0:
            return
        for method in methods:
            if isinstance(method, Attack):
                engine.prepare(method, planned(method, blank))
            elif isinstance(method, Strategy):
                method.prepare(engine, blank)

    def _certified(self, block: Block, number: int) -> Table:
        if self.certifier is None:
            return {}
        self._update("certifying", number / len(self._clean))
        with self.cost.of(self._engine):
            return self.certifier.prove(block.x, block.goal.label, block.ids)

    def _follow(self, name: str, stage: int, stages: int) -> None:
        def report(done: int, total: int) -> None:
            self._update(name, (stage + done / total) / stages)

        self._engine.on_progress = report
        report(0, 1)

    def _model_notes(self) -> list[str]:
        notes = []
        if self._engine.outputs == "probabilities":
            notes.append(
                "The model returns probabilities, as after a final softmax. The attacks use the "
                "logits behind them."
            )
        if self._engine.outputs == "labels":
            notes.append(
                "The model gives only labels, so there are no calibration or OOD scores. An "
                "attacker who has its scores or gradients may break more."
            )
        if self._engine.noise:
            notes.append(
                f"The model's outputs are random (noise of about {self._engine.noise:.2g} on the "
                "logits). Gradients are averaged over draws, and a prediction is the class that "
                "leads on average, so one lucky draw is no break."
            )
        return notes
