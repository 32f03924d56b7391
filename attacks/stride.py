"""One step downhill inside a ball of any norm, for `auto`'s search and for FMN."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.threat import Threat

MOMENTUM = 0.3


class Motion(NamedTuple):
    point: Array
    velocity: Array  # under ℓ0, the move that the point would make if it could change every feature


def fade(share: Any) -> Any:
    """Falls from 1 to 0 along a cosine, as `share` rises from 0 to 1."""
    return (1 + (jnp if isinstance(share, Array) else np).cos(np.pi * share)) / 2


def at_rest(threat: Threat, x: Array, start: Array) -> Motion:
    return Motion(threat.project(x, start), start - x if threat.norm == "l0" else 0 * x)


def stride(
    threat: Threat, x: Array, now: Motion, gradient: Array, size: Array, jitter: Any, key: Array
) -> Motion:
    """`size` is in radii, and `jitter` is uniform noise relative to it.

    Under ℓ1 and ℓ0 the steepest step would move a single feature. So every feature that has room
    moves in proportion to its gradient, and the projection picks those that have moved most.
    """
    noise = jitter * jax.random.uniform(key, gradient.shape, gradient.dtype, -1)
    if threat.norm in ("linf", "l2"):
        velocity = MOMENTUM * now.velocity + gradient / jnp.maximum(jnp.abs(gradient).mean(), 1e-36)
        direction = threat.steepest(velocity) + noise * threat.even_share(gradient.size)
        return Motion(threat.project(x, now.point - size * threat.radius * direction), velocity)
    width = threat.upper - threat.lower
    slope = gradient * (threat.room(x, -gradient) > 0)
    slope /= jnp.maximum(jnp.abs(slope).max(), 1e-36)
    if threat.norm == "l0":
        wish = now.velocity - size / 2 * width * slope * (1 + noise)
        return Motion(threat.project(x, x + wish), wish)
    velocity = MOMENTUM * now.velocity + (1 - MOMENTUM) * slope * (1 + noise)
    moved = now.point - size / 2 * jnp.minimum(threat.radius, width) * velocity
    return Motion(threat.project(x, moved), velocity)
