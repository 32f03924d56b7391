"""`evaluate`: from a model and data to a `Run`."""

import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jax

from advbench import __version__
from advbench.attacks.base import Method
from advbench.data import as_data
from advbench.data.labels import one_each
from advbench.data.photo import Photos
from advbench.defenses.certificates.certifier import certifier
from advbench.defenses.wrappers import choose_wrappers, defended, require_images
from advbench.engine import Engine
from advbench.errors import InputError, require_count
from advbench.evaluation import intake
from advbench.evaluation.assembly import joined, watched
from advbench.evaluation.export import FOLDER, checked_formats
from advbench.evaluation.features import Freedom, describe
from advbench.evaluation.job import Job
from advbench.evaluation.request import Request
from advbench.models import Model
from advbench.models.adapters import as_model
from advbench.progress import progress_bar
from advbench.store.files import REPORT, RUN_FILES, load_run, save_run
from advbench.store.folder import staged
from advbench.store.results import Run
from advbench.strategies import Naive, choose_methods


def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    threat: str,
    attacks: str | Method | Iterable[str | Method] | None = None,
    target: Any = None,
    surrogates: Any = None,
    wrappers: Any = None,
    certify: bool = False,
    fit_data: Any = None,
    outliers: Mapping[str, Any] | None = None,
    held_out: Any = None,
    detectors: Any = None,
    encoder: Any = None,
    watchers: Any = None,
    known_outliers: Any = None,
    goals: str | Iterable[str] | None = None,
    corruptions: str | Path | Iterable[str | Path] | None = None,
    recall: float = 0.95,
    false_alarms: float = 0.05,
    bounds: Any = (0, 1),
    ranges: Mapping[Any, Any] | None = None,
    budgets: Any = None,
    frozen: Any = None,
    classes: Sequence[Any] | None = None,
    size: int | str | tuple[int, int] | None = None,
    crop: float | None = None,
    verdict_only: bool = False,
    check: bool | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    export: str | Sequence[str] | None = None,
    batch_size: int | None = None,
) -> Run:
    """Attacks `model` on the examples `x` with labels `y`, and scores every attacked set.

    Args:
        model: From `load_model` or from an adapter such as `from_torch`. A list is an ensemble.
        x: `[examples, *shape]` within `bounds`, or uint8 pixels; a data frame; a PyTorch data
            set; or what `load_data` returns.
        y: One class per example, as an index or a name.
        threat: `"linf:8/255"`, `"l2:0.5"`, `"l1:12"`, `"l0:40"`, `"linf:5%"` of each feature's
            range, `"spatial:30,3"` (degrees and pixels) or `"patch:8"` (pixels a side).
        attacks: Names such as `"pgd:steps=100"`, or instances. The default is `"auto"`, or
            under `spatial` and `patch` the attack of that name.
        target: A class, or one per example. Only reaching it then counts as a break.
        surrogates: A model with gradients, or several, for `transfer` and `auto` to practise on.
        wrappers: Defences in front of the model, such as `"jpeg"` or `"smooth:sigma=0.5"`.
        certify: Also prove robustness, by interval bounds, or for a smoothed model by its votes.
        fit_data: `(x, y)` to fit the detectors on. Without it they are cross-fitted.
        outliers: Further sets to score, by name.
        held_out: `(x, y)` that the model was not trained on, for the detectors' thresholds and
            the temperature. Without it they are cross-fitted.
        detectors: Names such as `"knn:k=10"`, or instances. The default is all that can be fitted.
        encoder: A model whose features the detectors read, in place of the classifier's.
        watchers: Trained autoencoders, VAEs or flows, each of which adds a detector.
        known_outliers: A few outliers for the detector `few_shot` to learn from.
        goals: Further goals for the attacks: `"evade"`, `"familiar"` or `"foreign"`, against each
            detector or one (`"evade:knn"`); `"confident"`, `"unsure"` or `"miscalibrate"`.
        corruptions: `"all"`, names such as `"fog"` and `"fog:3"`, or a published set's folder.
        recall: The share of a set that is flagged where its FPR is read.
        false_alarms: The share of clean examples that a detector's threshold flags.
        bounds: The least and the greatest valid value: numbers, one number per feature, or
            `"min"` and `"max"` for each feature's extremes in the data.
        ranges: Other bounds for some columns, as in `{"age": (18, 99)}`.
        budgets: How far each feature may move, in place of the radius: an array, or by column.
        frozen: The features that may not change: names, positions or a mask.
        classes: The names of the model's outputs, in order.
        size: The side, or the height and width, that image files are scaled to.
        crop: The share of the scaled image's shorter side that is kept, such as 0.875.
        verdict_only: Stop each example at its first break, and skip calibration and OOD scores.
        check: Whether to stop if clean accuracy shows a mistake. By default it stops, but a set
            in which every example is wrong has nothing to attack, and gets its run and a note.
        seed: Decides every random draw.
        out: A folder for the report and the results. It must not hold another run.
        export: Also save the adversarial examples there as `"png"`, `"npz"` or `"parquet"`.
        batch_size: Rows per call of the model. The default suits the model and the device.
    """
    began = time.perf_counter()
    models, data = _models(model), as_data(x, y)
    if not models or not all(one.classifies for one in models):
        raise InputError("Give a classifier, or a list of them. A model of inputs is a watcher.")
    defences = choose_wrappers(wrappers)
    require_count("seed", seed, 0)
    if batch_size is not None:
        require_count("batch_size", batch_size)
    request = Request.read(
        fit_data=fit_data,
        held_out=held_out,
        known_outliers=known_outliers,
        outliers=outliers,
        detectors=detectors,
        encoder=encoder,
        watchers=watchers,
        goals=goals,
        corruptions=corruptions,
        recall=recall,
        false_alarms=false_alarms,
    )
    scored = not verdict_only and "scores" in models[0].offers
    if not scored:
        request.require_scores(
            "verdict_only skips the" if verdict_only else "A model that gives only labels has no"
        )
    suited = [
        intake.suited(intake.described(one, data, classes, size, crop), data) for one in models
    ]
    inputs = suited[0][1]
    one_each(data.y, len(inputs))
    freedom = Freedom(bounds, ranges, budgets, frozen)
    allowed = freedom.threat(threat, inputs)
    inputs = inputs.within(allowed.lower, allowed.upper)
    if any(one.images_only for one in defences):
        require_images(inputs)
    bare, others = joined([model for model, _ in suited], allowed, inputs), _models(surrogates)
    beside = next(iter(_models(encoder)), None), _models(watchers)
    model = defended(watched(bare, *beside, allowed, inputs), defences, seed)
    methods = choose_methods(attacks, model, allowed.norm, target is not None, bool(others))
    request.pursuers(methods.values())
    formats = checked_formats(export, inputs, out)

    names = (FOLDER, *RUN_FILES) if formats else RUN_FILES
    with nullcontext() if out is None else staged(out, names) as folder, progress_bar() as update:
        engine = Engine(model, allowed, inputs.shape, len(inputs), seed, batch_size)
        job = Job(engine, data, inputs, update)
        job.compile_ahead(methods.values(), target is not None)
        job.check(target, check)
        # The check may have changed what is needed.
        job.compile_ahead(methods.values(), target is not None)
        job.add_surrogates(others)
        if defences and any(isinstance(one, Naive) for one in methods.values()):
            job.add_bare(bare)
        job.certifier = certifier(engine, inputs.shape) if certify else None
        job.announce(methods.values(), request)
        job.read_clean_set(scored, request, methods.values())
        job.cost.seconds = time.perf_counter() - began
        setup = {
            "model": model.name,
            "data": data.name,
            "rows": None if data.rows is None else data.rows.tolist(),
            "selection": data.selection,
            "preprocessing": str(inputs.source.framing) if isinstance(data.x, Photos) else None,
            "channels_first": inputs.channels_first,
            "threat": "".join(threat.lower().split()),
            **describe(allowed, inputs, freedom),
            "radius": allowed.radius,
            "surrogates": [one.name for one in others],
            "wrappers": list(map(repr, defences)),
            "certificate": job.certifier and job.certifier.method,
            "training": model.training,
            "target": job.describe_target(),
            "verdict_only": bool(verdict_only),
            "seed": int(seed),
            "batch_size": batch_size,
            "fit_data": None if fit_data is None else getattr(fit_data, "name", "arrays"),
            "detectors": None if job.scoring is None else job.scoring.method,
            "left_out": [] if job.scoring is None else job.scoring.left_out,
            "held_out": None if held_out is None else getattr(held_out, "name", "arrays"),
            "recall": float(recall),
            "false_alarms": float(false_alarms),
            "class_names": engine.model.class_names,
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

            save_run(job.export(run, formats, folder) if formats else run, folder)
            write_report([load_run(folder)], folder / REPORT)
    return run if out is None else load_run(out)


def _models(given: Any) -> list[Model]:
    several = given if isinstance(given, list | tuple) else [given]
    return [as_model(one) for one in several if one is not None]
