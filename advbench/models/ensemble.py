"""Several models as one, of any kinds, that averages their probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbench.metrics.logits import log_softmax, logsumexp
from advbench.models.host import Host, PullBack
from advbench.models.model import Function
from advbench.models.rewrite import Relaxation


@dataclass(frozen=True)
class Ensemble(Host):
    """Its logits are the log of the mean, and its features are every member's log-probabilities.

    The members' outputs must be settled. If JAX can trace them all, it can trace this.
    """

    members: tuple[Function, ...]

    @property
    def traceable(self) -> bool:
        return all(member.traceable for member in self.members)

    @property
    def differentiable(self) -> bool:
        return all(member.differentiable for member in self.members)

    def __call__(self, params: Any, x: Any) -> tuple[Any, Any]:
        given = [
            None if member.traceable else member.raw(own, x)[0]
            for member, own in zip(self.members, params, strict=True)
        ]
        if self.traceable:
            columns = _columns(self.members, params, (x, given))
        else:
            columns = _padded(partial(_forward, self.members, self._traced(params)), (x, given))
        return columns[:, : self._classes], columns[:, self._classes :]

    def pull(
        self, params: Any, x: np.ndarray, relaxation: Relaxation | None, features: bool = False
    ) -> tuple[np.ndarray, PullBack]:
        pulled: list[Any] = [
            (None, None) if member.traceable else member.apply.pull(own, x, relaxation)
            for member, own in zip(self.members, params, strict=True)
        ]
        given = [None if scores is None else scores.reshape(len(x), -1) for scores, _ in pulled]
        fixed = self.members, self._traced(params)
        columns = _padded(partial(_forward, *fixed), (x, given))

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            whole = np.pad(cotangent, [(0, 0), (0, columns.shape[1] - cotangent.shape[1])])
            direct, shares = _padded(partial(_backward, *fixed), ((x, given), whole))
            pairs = zip(pulled, shares, strict=True)
            return sum((back(share) for (_, back), share in pairs if back), direct)

        return columns if features else columns[:, : self._classes], pull_back

    @property
    def _classes(self) -> int:
        return max(self.members[0].columns, 2)

    def _traced(self, params: Any) -> list[Any]:
        return [
            own if one.traceable else None for one, own in zip(self.members, params, strict=True)
        ]


def _columns(members: tuple[Function, ...], params: Any, inputs: Any) -> Any:
    """Logits and features side by side, from the inputs and the scores that hosts gave."""
    x, given = inputs
    logs = [
        log_softmax(member.logits(member.raw(own, x)[0] if scores is None else scores).clip(-1e6))
        for member, own, scores in zip(members, params, given, strict=True)
    ]
    return jnp.concat([logsumexp(jnp.stack(logs, -1)) - np.log(len(logs)), *logs], axis=1)


@partial(jax.jit, static_argnums=0)
def _forward(members: tuple[Function, ...], params: Any, inputs: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return _columns(members, params, inputs)


@partial(jax.jit, static_argnums=0)
def _backward(members: tuple[Function, ...], params: Any, both: Any) -> Any:
    inputs, cotangent = both
    return jax.vjp(partial(_columns, members, params), inputs)[1](cotangent)[0]


def _padded(function: Callable[[Any], Any], rows: Any) -> Any:
    """A host is called with any number of rows. Padding to a power of two spares compilations."""
    count = len(jax.tree.leaves(rows)[0])
    index = np.arange(1 << (count - 1).bit_length()) % count
    result = function(jax.tree.map(lambda leaf: leaf[index].astype(np.float32), rows))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], result)
