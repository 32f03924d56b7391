"""A config with several runs on one model, several models that fool each other, or defences."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from advbench.errors import InputError
from advbench.models import Model
from advbench.report import render, write_report
from advbench.report.defenses import comparison
from advbench.store.files import REPORT, SUMMARY
from advbench.store.folder import require_free
from advbench.store.results import Run
from advbench.studies.matrix import Matrix, require_folder_names, transfer_matrix
from advbench.studies.study import Plan, Study

_LOADING = ("model", "weights", "mean", "std", "features")
_AROUND = {"wrappers", "certify"}


def run_config(settings: dict[str, Any], out: Path) -> list[Run] | Matrix | dict[str, Run]:
    settings = dict(settings)
    kinds: dict[str, Any] = {
        "runs": _several_runs,
        "models": _several_models,
        "defenses": _defenses,
    }
    given = {kind: tables for kind in kinds if (tables := settings.pop(kind, None))}
    if len(given) > 1:
        raise InputError(f"Give either [{'] or ['.join(given)}] tables, and not both.")
    if not given:
        return [Study(**settings).run(out)]
    ((kind, tables),) = given.items()
    require_folder_names(tables)
    require_free(out, (*tables, "model", "models", REPORT, SUMMARY))
    return kinds[kind](settings, tables, out)


def _several_runs(settings: dict[str, Any], runs: dict[str, Any], out: Path) -> list[Run]:
    plans = {name: Study(**settings | own).plan() for name, own in runs.items()}
    model = next(iter(plans.values())).model(out / "model")
    done = [plan.evaluate(model, out / name) for name, plan in plans.items()]
    write_report(done, out / REPORT)
    return done


def _several_models(settings: dict[str, Any], models: dict[str, Any], out: Path) -> Matrix:
    if len(models) < 2 or any(key in settings for key in (*_LOADING, "members")):
        raise InputError("Give two or more [models.NAME] tables, and no model above them.")
    plans = {name: _plan(settings, f"models.{name}", own) for name, own in models.items()}
    loaded = {name: plan.model(out / "models" / name) for name, plan in plans.items()}
    first = next(iter(plans.values()))
    return transfer_matrix(loaded, first.data, out=out, **first.options)


def _defenses(settings: dict[str, Any], tables: dict[str, Any], out: Path) -> dict[str, Run]:
    """Tables that ask for the same training share one model."""
    plans, models, runs = {}, dict[str, Model](), {}
    for name, own in tables.items():
        around = {key: own[key] for key in own.keys() & _AROUND}
        inside = {key: own[key] for key in sorted(own.keys() - _AROUND)}
        if "model" in settings and not inside:
            plans[name] = _loading(settings | around).plan(), ""
        else:
            shared = {key: one for key, one in settings.items() if key not in _LOADING}
            plans[name] = _plan(shared | around, f"defenses.{name}", inside), repr(inside)
    for name, (plan, key) in plans.items():
        models[key] = models.get(key) or plan.model(out / "models" / name)
        runs[name] = plan.evaluate(models[key], out / name)
    titles, rows = comparison(runs)
    page = render("defenses.html", runs=runs, titles=titles, rows=rows)
    (out / REPORT).write_text(page, encoding="utf-8")
    return runs


def _plan(settings: dict[str, Any], title: str, own: dict[str, Any]) -> Plan:
    """For a table that has a model, or settings of training."""
    if "model" in own:
        if own.keys() - set(_LOADING):
            raise InputError(f"[{title}] has a model. Remove its settings of training.")
        return _loading(settings | own).plan()
    if own.keys() & set(_LOADING) or "data" not in settings.get("train", {}) | own:
        raise InputError(f"[{title}] needs a model, or else training data under [train].")
    return Study(**settings | {"train": settings.get("train", {}) | own}).plan()


def _loading(settings: dict[str, Any]) -> Study:
    return replace(Study(**settings), train=None)
