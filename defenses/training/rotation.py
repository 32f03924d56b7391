"""A head that tells how an image was turned or shifted (Hendrycks et al. 2019)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.defenses.training.base import Batch, Lesson, Prepare, Recipe, cross_entropy
from advbench.models.heads import VIEWS, view


class Rotation(Recipe):
    """Each image is seen as it is, and in one other view. Only the first trains the classifier."""

    name = "rotation"

    def head(self) -> dict[str, Any]:
        return {"name": "rotation"}

    def preparation(self, lesson: Lesson) -> Prepare:
        def viewed(params: Any, batch: Batch) -> Batch:
            views = batch.random.integers(1, VIEWS, len(batch.x))
            images = [view(image[None], index) for image, index in zip(batch.x, views, strict=True)]
            return batch._replace(more=(np.concatenate(images), views))

        return viewed

    def loss(self, network: Any, batch: Batch, memory: Any) -> Array:
        images, views = batch.more
        logits, features = network.body(jnp.concat([batch.x, images]))
        plain, others = jnp.split(network.views(features), 2)
        # Weighted so that every view counts alike.
        told = (
            cross_entropy(plain, 0 * views) + (VIEWS - 1) * cross_entropy(others, views)
        ) / VIEWS
        return cross_entropy(logits[: len(views)], batch.y) + told
