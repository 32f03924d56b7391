"""What counts as a success: any wrong class, or one chosen class."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Goal(NamedTuple):
    """The true label and, for a targeted attack, the class to reach.

    `margin` and `loss` take the logits of one example, `[classes]`; attacks lower them.
    """

    label: Any
    target: Any = None

    def margin(self, logits: Array) -> Array:
        """How far the logits are from the goal. It is negative once the goal is met."""
        own, others = split_logits(logits, self._chosen)
        return self._towards(own - others.max())

    def loss(self, logits: Array) -> Array:
        """Cross-entropy as log-odds: log(p / (1 − p)) for the label, its negative for a target.

        Its gradient points the way that of cross-entropy does, but a saturated softmax cannot
        round it to zero.
        """
        own, others = split_logits(logits, self._chosen)
        return self._towards(own - jax.nn.logsumexp(others))

    def cost(self, logits: Array) -> Array:
        """What a search without gradients lowers. Towards a target, a margin has many kinks."""
        return self.margin(logits) if self.target is None else self.loss(logits)

    def met(self, logits: np.ndarray) -> np.ndarray:
        """Which rows of a batch meet the goal. The final check uses this, and no margin."""
        predicted = logits.argmax(axis=-1)
        met = predicted != self.label if self.target is None else predicted == self.target
        return met & ~np.isnan(logits).any(axis=-1)

    def take(self, rows: np.ndarray) -> "Goal":
        return jax.tree.map(lambda leaf: leaf[rows], self)

    def margins(self, logits: np.ndarray) -> np.ndarray:
        """`margin` for a batch, in NumPy."""
        mask = np.arange(logits.shape[1]) == self._chosen[:, None]
        return self._towards(
            logits[mask].astype(float) - np.where(mask, -np.inf, logits).max(axis=1)
        )

    @property
    def _chosen(self) -> Any:
        return self.label if self.target is None else self.target

    def _towards(self, lead: Any) -> Any:
        return lead if self.target is None else -lead


def split_logits(logits: Array, chosen: Array) -> tuple[Array, Array]:
    """The logit of class `chosen`, and all the logits with that one set to −∞."""
    mask = jnp.arange(logits.size) == chosen
    return jnp.where(mask, logits, 0).sum(), jnp.where(mask, -jnp.inf, logits)
