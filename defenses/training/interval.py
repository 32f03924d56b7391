"""Interval-bound training (Gowal et al. 2018)."""

from typing import Any

import numpy as np
from jax import Array

from advbench.defenses.certificates.intervals import least_leads
from advbench.defenses.training.base import Batch, Lesson, Prepare, Recipe, cross_entropy

_WIDER = 1.1  # the radius of training, relative to the threat's
_RAMP = 0.03, 0.5  # the shares of training between which it grows


class Interval(Recipe):
    """κ·CE(clean) + (1 − κ)·CE(worst logits). As the radius grows from 0, κ falls from 1 to ½."""

    name = "interval"
    norms = ("linf",)

    def preparation(self, lesson: Lesson) -> Prepare:
        threat: Any = lesson.threat

        def boxed(params: Any, batch: Batch) -> Batch:
            share = np.float32(np.interp(batch.progress, _RAMP, (0, 1)))
            reach = np.float32(_WIDER * threat.radius) * share
            ends = ((batch.x + side * reach).clip(threat.lower, threat.upper) for side in (-1, 1))
            return batch._replace(more=(share, *ends))

        return boxed

    def loss(self, network: Any, batch: Batch, memory: Any) -> Array:
        share, lower, upper = batch.more
        leads, _ = least_leads(lambda x: network(x)[0], lower, upper, batch.y)
        clean = super().loss(network, batch, memory)
        return clean + share / 2 * (cross_entropy(-leads, batch.y) - clean)
