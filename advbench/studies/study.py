"""An evaluation given by names: what `eval` and a config file both describe."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from advbench.data import Data, load_data
from advbench.errors import InputError
from advbench.evaluation import evaluate
from advbench.models import Model, from_jax
from advbench.models.loading import load_model
from advbench.store.files import RUN_FILES
from advbench.store.folder import require_free
from advbench.store.results import Run
from advbench.strategies import choose_methods, parse_method
from advbench.threat import Threat

_PASSED_ON = "bounds ranges budgets frozen classes size crop verdict_only seed batch_size"


@dataclass(frozen=True)
class Study:
    """docs/commands.md explains the fields. `train` holds `data` and arguments of `train`."""

    data: str
    threat: str
    model: str | None = None
    train: dict[str, Any] | None = None
    attacks: list[str] | None = None
    weights: str | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    features: str | None = None
    classes: list[str] | None = None
    size: int | str | list[int] | None = None
    crop: float | None = None
    label: str | None = None
    drop: list[str] = field(default_factory=list)
    limit: int | None = None
    first: int | None = None
    target: int | str | None = None
    fit_data: str | None = None
    outliers: list[str] = field(default_factory=list)
    bounds: Any = (0, 1)
    ranges: dict[str, Any] | None = None
    budgets: dict[str, Any] | None = None
    frozen: list[Any] | None = None
    verdict_only: bool = False
    check: bool = True
    export: list[str] | None = None
    seed: int = 0
    batch_size: int | None = None

    def run(self, out: str | Path) -> Run:
        """Checks what is cheap to check before anything is loaded or trained."""
        if (self.model is None) == (self.train is None):
            raise InputError("Give either a model or a [train] table, and not both.")
        if self.limit is not None and self.first is not None:
            raise InputError("Give either limit or first, and not both.")
        require_free(out, RUN_FILES)
        Threat.parse(self.threat, (0, 1e17))
        attacks = None if self.attacks is None else list(map(parse_method, self.attacks))
        data = self._load(self.data)
        data = data if self.first is None else data.first(self.first)
        data = data if self.limit is None else data.subset(self.limit, self.seed)
        options: dict[str, Any] = {
            "threat": self.threat,
            "attacks": attacks,
            "target": self.target,
            "fit_data": None if self.fit_data is None else self._load(self.fit_data),
            "outliers": self._outliers(),
            **{name: getattr(self, name) for name in _PASSED_ON.split()},
        }
        if self.model is not None:
            model = load_model(self.model, self.weights, self.mean, self.std, self.features)
        else:
            model = self._trained(Path(out) / "model", data, options)
        return evaluate(model, data, out=out, check=self.check, export=self.export, **options)

    def _load(self, source: str) -> Data:
        return load_data(source, label=self.label, drop=self.drop)

    def _trained(self, folder: Path, data: Data, options: dict[str, Any]) -> Model:
        from advbench.studies.train import train

        if any(one is not None for one in (self.weights, self.mean, self.std, self.features)):
            raise InputError(
                "weights, mean, std and features go with a model, not with [train]. Remove them."
            )
        settings = {
            "seed": self.seed,
            "bounds": self.bounds,
            "size": self.size,
            **(self.train or {}),
        }
        training = self._load(settings.pop("data"))
        # A rehearsal on a constant model meets any bad input before training, not after it.
        row = np.arange(training.classes, dtype=np.float32) * 2
        constant = from_jax(lambda _, x: x.reshape(len(x), -1)[:, :1] * 0 + row)
        choose_methods(
            options["attacks"],
            constant,
            Threat.parse(self.threat, self.bounds).norm,
            self.target is not None,
        )
        if self.size is None and training.x.shape[1:] != data.x.shape[1:]:
            raise InputError(
                f"The examples of {training.name} and {data.name} differ in shape. Use one shape."
            )
        rehearsal: dict[str, Any] = options | {
            "threat": "linf:0",
            "attacks": "fgsm",
            "check": False,
        }
        evaluate(replace(constant, class_names=training.class_names), data, **rehearsal)
        return train(training, out=folder, **settings)

    def _outliers(self) -> dict[str, Any]:
        stems = [Path(source).stem for source in self.outliers]
        names = stems if len(set(stems)) == len(stems) else self.outliers
        return dict(zip(names, map(load_data, self.outliers), strict=True))
