"""Radial units on top of a trained network (after Vidnerová). They mask gradients."""

from dataclasses import dataclass
from typing import Any

from advbench.defenses.training.base import Plain, Recipe
from advbench.errors import require_count


@dataclass(frozen=True)
class RBFHead(Recipe):
    """Only the head learns. The network below it is trained plainly first, unless one is given."""

    name = "rbf_head"

    units: int = 300

    def __post_init__(self) -> None:
        require_count("units", self.units)

    def head(self) -> dict[str, Any]:
        return {"name": "rbf", "units": self.units}

    def earlier(self) -> Recipe:
        return Plain()
