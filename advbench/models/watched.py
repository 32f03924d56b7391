"""A classifier with other networks beside it, which feed the detectors and decide nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from advbench.models.bridge import hosted
from advbench.models.host import Anatomy, Host, PullBack
from advbench.models.model import Function
from advbench.models.rewrite import Relaxation


@dataclass(frozen=True)
class Watched(Host):
    """Its scores are the first part's. Its features are these columns of each part, side by side.

    A part's columns are its scores and then its features. All parts must be settled.
    """

    parts: tuple[Function, ...]
    kept: tuple[tuple[int, int], ...]  # where each part's columns start and end
    anatomy: Anatomy | None

    @property
    def traceable(self) -> bool:
        return all(part.traceable for part in self.parts)

    @property
    def differentiable(self) -> bool:
        return self.parts[0].differentiable

    def __call__(self, params: Any, x: Any) -> tuple[Any, Any]:
        parts = self.parts if self.traceable else map(hosted, self.parts)
        outputs = [part.raw(own, x) for part, own in zip(parts, params, strict=True)]
        arrays = x.__array_namespace__()
        columns = [arrays.hstack([one for one in both if one is not None]) for both in outputs]
        return outputs[0][0], arrays.hstack(self._features(columns))

    def search(self, params: Any, x: np.ndarray) -> Any:
        return hosted(self.parts[0]).apply.search(params[0], x)

    def pull(
        self, params: Any, x: np.ndarray, relaxation: Relaxation | None, features: bool = False
    ) -> tuple[np.ndarray, PullBack]:
        hosts, classes = [hosted(part).apply for part in self.parts], self.parts[0].columns
        if not features:
            return hosts[0].pull(params[0], x, relaxation)
        pulled = [
            host.pull(own, x, relaxation, True) for host, own in zip(hosts, params, strict=True)
        ]
        columns = [values for values, _ in pulled]

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            shares, start = [np.zeros_like(one) for one in columns], classes
            for view in self._features(shares):
                view[:] = cotangent[:, start : (start := start + view.shape[1])]
            shares[0][:, :classes] += cotangent[:, :classes]
            return np.sum(
                [back(one) for one, (_, back) in zip(shares, pulled, strict=True)], axis=0
            )

        return np.hstack([columns[0][:, :classes], *self._features(columns)]), pull_back

    def examine(self, params: Any, x: np.ndarray) -> tuple[Host, Anatomy | None]:
        return self, self.anatomy

    def _features(self, columns: list[Any]) -> list[Any]:
        return [one[:, start:end] for one, (start, end) in zip(columns, self.kept, strict=True)]
