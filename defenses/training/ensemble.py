"""Deep ensembles (Lakshminarayanan et al. 2017)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from advbench.attacks.base import require_between
from advbench.defenses.training.base import Batch, Recipe, cross_entropy
from advbench.errors import require_count


@dataclass(frozen=True)
class Ensemble(Recipe):
    """The members start from different weights, and see the same batches."""

    name = "ensemble"

    members: int = 5

    def __post_init__(self) -> None:
        require_count("members", self.members, 2)
        require_between("members", self.members, 1, 100)

    def head(self) -> dict[str, Any]:
        return {"name": "ensemble", "members": self.members}

    def loss(self, network: Any, batch: Batch, memory: Any) -> Array:
        return jnp.stack(
            [cross_entropy(one(batch.x)[0], batch.y) for one in network.members]
        ).mean()
