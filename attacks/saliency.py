"""The Jacobian saliency map attack (Papernot et al. 2016)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.attacks.base import Answer, Problem, Walker, require_between
from advbench.errors import InputError, require_count, unknown
from advbench.goal import split_logits

SHORTLIST = 37  # A prime, so that neighbouring pixels fall into different groups.


@dataclass(frozen=True)
class Saliency(Walker):
    """Moves the features that most help the target class and most hurt the others.

    Each step takes two gradients: a, of the target's logit, and b, of the sum of the others. It
    then moves the pair (or, with `pairs=False`, the feature) of greatest a·|b| with a > 0 > b.
    Under ℓ0 the features go to the edge of the box, up to the radius in number. Under ℓ∞ they go
    to the edge of the ball, up to `share` of all features.

    Departures from the paper: gradients are weighted by how far a feature can move; features may
    fall as well as rise (`direction="up"` is the paper's θ = 1, `"down"` its θ = −1); pairs come
    from a shortlist of 37 with a great a − b, which also decides when none has a > 0 > b; and an
    untargeted attack sets the leading wrong class against the true one.
    """

    name = "saliency"
    norms = ("linf", "l0")

    pairs: bool = True
    direction: str = "both"
    share: float = 0.145
    steps: int = 500

    def __post_init__(self) -> None:
        if not isinstance(self.pairs, bool):
            raise InputError(f"pairs must be true or false, not {self.pairs!r}.")
        if self.direction not in ("both", "up", "down"):
            raise unknown("direction", self.direction, ("both", "up", "down"))
        require_between("share", self.share, 0, 1)
        require_count("steps", self.steps)

    def objective(self, logits: Array, state: Array, problem: Problem) -> Array:
        label, target = problem.goal
        if target is None:
            own, others = split_logits(logits, label)
            return jnp.stack([others.max(), own])
        return jnp.stack([logits[target], logits.sum() - logits[target]])

    def tell(
        self, state: Array, answer: Answer, problem: Problem, key: Array
    ) -> tuple[Array, Array]:
        x, threat = problem.x, problem.threat
        helps, hurts = answer.gradients[0]
        low, high = threat.edges(x)
        up = helps > hurts if self.direction == "both" else self.direction == "up"
        edge = jnp.where(up, high, low)
        room = jnp.where(state == x, edge - x, 0)

        budget = threat.radius if threat.norm == "l0" else max(int(self.share * x.size), 1)
        left = budget - (state != x).sum()
        first, second, any_helps = self._choose((helps * room).ravel(), (hurts * room).ravel())
        index = jnp.arange(x.size).reshape(x.shape)
        chosen = ((index == first) | (index == second) & (left >= 2)) & (room != 0)
        over = (left < 1) | ~any_helps | (answer.step >= self.steps)
        return jnp.where(chosen, edge, state), over

    def _choose(self, helps: Array, hurts: Array) -> tuple[Array, Array, Array]:
        """The two features to move (the same one twice, if alone), and whether any helps."""
        gain = helps - hurts
        if not self.pairs or gain.size == 1:
            saliency = _saliency(helps, hurts)
            best = _first_best(jnp.where(saliency.max() > 0, saliency, gain))
            return best, best, gain.max() > 0
        short = _shortlist(gain)
        gain = gain[short]
        helps, hurts = helps[short], hurts[short]
        saliency = jnp.triu(_saliency(helps[:, None] + helps, hurts[:, None] + hurts), 1)
        # Two features that both help, or else the best one alone.
        fallback = jnp.triu(gain[:, None] + gain, 1) * (gain[:, None] > 0) * (gain > 0) + jnp.diag(
            gain
        )
        best = _first_best(jnp.where(saliency.max() > 0, saliency, fallback).ravel())
        return short[best // len(short)], short[best % len(short)], gain.max() > 0


def _shortlist(gain: Array) -> Array:
    """Deals the features into groups and takes the best of each, which needs no sorting."""
    groups = min(SHORTLIST, gain.size)
    dealt = jnp.pad(gain, (0, -gain.size % groups), constant_values=-jnp.inf).reshape(-1, groups)
    return _first_best(dealt) * groups + jnp.arange(groups)


def _first_best(values: Array) -> Array:
    """`argmax` over the first axis, as two plain reductions, which the CPU runs much faster."""
    places = jnp.indices(values.shape, np.float32)[0]
    return jnp.where(values == values.max(axis=0), places, len(values) - 1).min(axis=0).astype(int)


def _saliency(helps: Array, hurts: Array) -> Array:
    return jnp.maximum(helps, 0) * jnp.maximum(-hurts, 0)
