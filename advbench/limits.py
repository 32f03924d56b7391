"""A threat that differs between features: own bounds, own budgets, and features that are frozen.

Attacks know nothing of this. They move from 0 in an ordinary ball, in units of each feature's
budget, and an `Anchor` turns their move into a point for the model.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from advbench.threat import Threat


class Anchor(NamedTuple):
    """All four are shaped like the example."""

    x: Any
    unit: Any
    lower: Any
    upper: Any

    def place(self, move: Any) -> Any:
        return (self.x + self.unit * move).clip(self.lower, self.upper)

    def place_all(self, moves: np.ndarray) -> np.ndarray:
        return self.place(moves)


@dataclass(frozen=True, eq=False)
class Limits(Threat):
    """The norm is taken of each feature's change divided by its `unit`; a unit of 0 freezes it.

    Under ℓ0, where only the count matters, a feature may move by one unit at most. `lower`, `upper`
    and `unit` are float32, shaped like an example.
    """

    unit: Any = None

    @property
    def budgets(self) -> np.ndarray:
        """How far each feature may move."""
        return self.unit * (1 if self.norm == "l0" else self.radius)

    def localised(self, x: np.ndarray) -> tuple[np.ndarray, Threat, Anchor]:
        farthest = 1 if self.norm == "l0" else 1e15
        lower, upper = (
            self._in_units(bound - x.astype(float)).clip(-farthest, farthest).astype(np.float32)
            for bound in (self.lower, self.upper)
        )
        threats = Threat(self.norm, np.full(len(x), self.radius, np.float32), lower, upper)
        shared = (np.broadcast_to(part, x.shape) for part in (self.unit, self.lower, self.upper))
        return np.zeros_like(x), threats, Anchor(x, *shared)

    def allows(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        slack = np.spacing(np.maximum(np.abs(x), np.abs(points))) * (self.unit > 0)
        each = np.abs(points.astype(float) - x) <= self.budgets * (1 + 1e-5) + slack
        return super().allows(x, points) & each.reshape(len(x), -1).all(axis=1)

    def _sizes(self, change: np.ndarray) -> np.ndarray:
        return super()._sizes(self._in_units(change))

    def _in_units(self, change: np.ndarray) -> np.ndarray:
        return np.divide(change, self.unit, out=np.zeros_like(change), where=self.unit > 0)
