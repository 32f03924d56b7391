"""Models of the inputs alone. As OOD detectors they are known to fail on simple outliers."""

from typing import Any

from jax import Array

from advbench.defenses.training.base import Batch, Recipe
from advbench.keys import key_at


class _Unlabelled(Recipe):
    def loss(self, network: Any, batch: Batch, memory: Any) -> Array:
        return network.loss(batch.x, key_at(batch.seeds[0], 0, 0)).mean()


class Autoencoder(_Unlabelled):
    name = network = "autoencoder"


class VAE(_Unlabelled):
    name = network = "vae"


class Flow(_Unlabelled):
    name = network = "flow"
