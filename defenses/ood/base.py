"""What a detector is."""

from dataclasses import dataclass
from typing import Any, ClassVar

from advbench.defenses.ood.fitting import Fitting, Seen

DETECTORS: dict[str, type["Detector"]] = {}


@dataclass(frozen=True)
class Detector:
    """A subclass that sets `name` is registered, and every run reports it `by_default`.

    `score` gets NumPy arrays for the report, and JAX arrays while an attack aims at it.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    reads_features: ClassVar[bool] = True
    differentiable: ClassVar[bool] = True  # JAX can trace `score`
    by_default: ClassVar[bool] = True
    optional: ClassVar[bool] = False  # It needs more than most runs have, so none misses it.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            DETECTORS[cls.name] = cls

    def objection(self, data: Fitting) -> str | None:
        """Why it cannot be fitted on this, and the remedy. The sentence starts with its name."""
        return None

    def fit(self, data: Fitting) -> Any:
        """What `score` needs: any tree of arrays."""
        return None

    def score(self, fitted: Any, outputs: Seen) -> Any:
        """One score per row, larger for outliers."""
        raise NotImplementedError
