"""Several models as one, of any kinds, that averages their probabilities."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from advbench.metrics.logits import log_softmax, logsumexp
from advbench.models import bridge
from advbench.models.host import Anatomy, Host, PullBack
from advbench.models.model import Function
from advbench.models.rewrite import Relaxation


@dataclass(frozen=True)
class Ensemble(Host):
    """Its logits are the log of the mean, and its features are every member's log-probabilities.

    The members' outputs must be settled. If JAX can trace them all, it can trace this.
    """

    members: tuple[Function, ...]
    anatomy: Anatomy | None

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
            columns = bridge.call(_columns, self.members, self._traced(params), (x, given))
        return columns[:, : self._classes], columns[:, self._classes :]

    def pull(
        self, params: Any, x: np.ndarray, relaxation: Relaxation | None, features: bool = False
    ) -> tuple[np.ndarray, PullBack]:
        pulled: list[Any] = [
            (None, None) if member.traceable else member.apply.pull(own, x, relaxation)
            for member, own in zip(self.members, params, strict=True)
        ]
        given = [None if scores is None else scores.reshape(len(x), -1) for scores, _ in pulled]
        fixed = _columns, self.members, self._traced(params), (x, given)
        columns = bridge.call(*fixed)

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            whole = np.pad(cotangent, [(0, 0), (0, columns.shape[1] - cotangent.shape[1])])
            direct, shares = bridge.pull_back(*fixed, whole)
            pairs = zip(pulled, shares, strict=True)
            return sum((back(share) for (_, back), share in pairs if back), direct)

        return columns if features else columns[:, : self._classes], pull_back

    def examine(self, params: Any, x: np.ndarray) -> tuple[Host, Anatomy | None]:
        return self, self.anatomy

    @property
    def _classes(self) -> int:
        return max(self.members[0].columns, 2)

    def _traced(self, params: Any) -> list[Any]:
        return [
            own if one.traceable else None for one, own in zip(self.members, params, strict=True)
        ]


def mixed(logits: list[Any]) -> tuple[Any, Any]:
    """The log of the members' mean probabilities, and each one's log-probabilities."""
    logs = [log_softmax(one.clip(-1e6)) for one in logits]
    return logsumexp(jnp.stack(logs, -1)) - np.log(len(logs)), jnp.hstack(logs)


def _columns(members: tuple[Function, ...], params: Any, inputs: Any) -> Any:
    """Logits and features side by side, from the inputs and the scores that hosts gave."""
    x, given = inputs
    logits = [
        member.logits(member.raw(own, x)[0] if scores is None else scores)
        for member, own, scores in zip(members, params, given, strict=True)
    ]
    return jnp.hstack(mixed(logits))
