"""Virtual-logit matching (Wang et al. 2022)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting, Seen
from advbench.errors import require_count
from advbench.metrics.logits import logsumexp


class Subspace(NamedTuple):
    origin: Any
    outside: Any  # [features, directions]: the basis of what the principal space leaves out

    def residual(self, features: Any) -> Any:
        return (((features - self.origin) @ self.outside) ** 2).sum(axis=1).clip(1e-30) ** 0.5


@dataclass(frozen=True)
class ViM(Detector):
    """Scores α‖r‖ − log Σ exp z, where r is the part of the features outside the principal space.

    That space has `dimensions` directions, by default half of those in which the features vary.
    The last layer, which gives the origin, is found by regressing the logits on the features.
    """

    name = "vim"
    title = "ViM"

    dimensions: int | None = None

    def __post_init__(self) -> None:
        if self.dimensions is not None:
            require_count("dimensions", self.dimensions)

    def objection(self, data: Fitting) -> str | None:
        if not data.has_features or data.width < 2:
            return "needs the features of one model. Return (logits, features), or name a layer"
        if (self.dimensions or 0) >= data.width:
            return f"needs fewer dimensions than the {data.width:,} features. Lower them"
        return data.no_covariance(data.width + 1)

    def fit(self, data: Fitting) -> tuple[Subspace, float]:
        _, centre, _, covariance = data.moments
        product = mean = top = 0
        for outputs, _ in data:
            product += (outputs.features - centre).T @ outputs.logits / len(data)
            mean += outputs.logits.sum(axis=0) / len(data)
            top += outputs.logits.max(axis=1).sum()
        weights, _, rank, _ = np.linalg.lstsq(covariance, product, rcond=1e-10)
        origin = np.linalg.lstsq(weights.T, centre @ weights - mean, rcond=1e-6)[0]
        _, directions = np.linalg.eigh(covariance + np.outer(centre - origin, centre - origin))
        space = Subspace(origin, directions[:, : data.width - (self.dimensions or rank // 2)])
        residuals = sum(space.residual(outputs.features).sum() for outputs, _ in data)
        # Below 0, α would make outliers look familiar.
        return space, abs(top) / residuals

    def score(self, fitted: tuple[Subspace, float], outputs: Seen) -> Any:
        space, weight = fitted
        return weight * space.residual(outputs.features) - logsumexp(outputs.logits)
