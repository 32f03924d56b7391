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
    limit: int | None = None
    first: int | None = None
    target: int | str | None = None
    fit_data: str | None = None
    outliers: list[str] = field(default_factory=list)
    bounds: tuple[float, float] = (0, 1)
    verdict_only: bool = False
    seed: int = 0
    batch_size: int | None = None

    def run(self, out: str | Path) -> Run:
        """Checks what is cheap to check before anything is loaded or trained."""
        if (self.model is None) == (self.train is None):
            raise InputError("Give either a model or a [train] table, and not both.")
        if self.limit is not None and self.first is not None:
            raise InputError("Give either limit or first, and not both.")
        require_free(out, RUN_FILES)
        Threat.parse(self.threat, self.bounds)
        attacks = None if self.attacks is None else list(map(parse_method, self.attacks))
        data = load_data(self.data)
        data = data if self.first is None else data.first(self.first)
        data = data if self.limit is None else data.subset(self.limit, self.seed)
        options: dict[str, Any] = {
            "threat": self.threat,
            "attacks": attacks,
            "target": self.target,
            "fit_data": None if self.fit_data is None else load_data(self.fit_data),
            "outliers": self._outliers(),
            "bounds": self.bounds,
            "verdict_only": self.verdict_only,
            "seed": self.seed,
            "batch_size": self.batch_size,
        }
        if self.model is not None:
            model = load_model(self.model, self.weights, self.mean, self.std)
        else:
            model = self._trained(Path(out) / "model", data, options)
        return evaluate(model, data, out=out, **options)

    def _trained(self, folder: Path, data: Data, options: dict[str, Any]) -> Model:
        from advbench.studies.train import train

        if (self.weights, self.mean, self.std) != (None, None, None):
            raise InputError(
                "weights, mean and std go with a model, not with [train]. Remove them."
            )
        settings = {"seed": self.seed, "bounds": self.bounds, **(self.train or {})}
        training = load_data(settings.pop("data"))
        # A rehearsal on a constant model meets any bad input before training, not after it.
        row = np.arange(training.classes, dtype=np.float32) * 2
        constant = from_jax(lambda _, x: x.reshape(len(x), -1)[:, :1] * 0 + row)
        choose_methods(
            options["attacks"],
            constant,
            Threat.parse(self.threat, self.bounds).norm,
            self.target is not None,
        )
        if np.shape(training.x)[1:] != np.shape(data.x)[1:]:
            raise InputError(
                f"The examples of {training.name} and {data.name} differ in shape. Use one shape."
            )
        rehearsal: dict[str, Any] = options | {"threat": "linf:0", "attacks": "fgsm"}
        evaluate(replace(constant, class_names=training.class_names), data, **rehearsal)
        return train(training, out=folder, **settings)

    def _outliers(self) -> dict[str, Any]:
        stems = [Path(source).stem for source in self.outliers]
        names = stems if len(set(stems)) == len(stems) else self.outliers
        return dict(zip(names, map(load_data, self.outliers), strict=True))
