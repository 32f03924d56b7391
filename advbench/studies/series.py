"""A config with several runs on one model, or with several models that fool each other."""

from pathlib import Path
from typing import Any

from advbench.errors import InputError
from advbench.report import write_report
from advbench.store.files import REPORT, SUMMARY
from advbench.store.folder import require_free
from advbench.store.results import Run
from advbench.studies.matrix import Matrix, require_folder_names, transfer_matrix
from advbench.studies.study import Study

_LOADING = ("model", "weights", "mean", "std", "features")


def run_config(settings: dict[str, Any], out: Path) -> list[Run] | Matrix:
    settings = dict(settings)
    runs, models = settings.pop("runs", None), settings.pop("models", None)
    if runs and models:
        raise InputError("Give either [runs] or [models] tables, and not both.")
    if not runs and not models:
        return [Study(**settings).run(out)]
    require_folder_names(runs or models)
    require_free(out, (*(runs or models), "model", "models", REPORT, SUMMARY))
    return _several_runs(settings, runs, out) if runs else _several_models(settings, models, out)


def _several_runs(settings: dict[str, Any], runs: dict[str, Any], out: Path) -> list[Run]:
    plans = {name: Study(**settings | own).plan() for name, own in runs.items()}
    model = next(iter(plans.values())).model(out / "model")
    done = [plan.evaluate(model, out / name) for name, plan in plans.items()]
    write_report(done, out / REPORT)
    return done


def _several_models(settings: dict[str, Any], models: dict[str, Any], out: Path) -> Matrix:
    if len(models) < 2 or any(key in settings for key in (*_LOADING, "members")):
        raise InputError("Give two or more [models.NAME] tables, and no model above them.")
    plans = {}
    for name, own in models.items():
        if "model" in own:
            changed = own | {"train": None}
        elif own.keys() & set(_LOADING) or "data" not in settings.get("train", {}) | own:
            raise InputError(f"[models.{name}] needs a model, or else training data under [train].")
        else:
            changed = {"train": settings.get("train", {}) | own}
        if "model" in own and own.keys() - set(_LOADING):
            raise InputError(f"[models.{name}] has a model. Remove its settings of training.")
        plans[name] = Study(**settings | changed).plan()
    loaded = {name: plan.model(out / "models" / name) for name, plan in plans.items()}
    first = next(iter(plans.values()))
    return transfer_matrix(loaded, first.data, out=out, **first.options)
