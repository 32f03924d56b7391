"""Models that JAX cannot compile. Python calls them with NumPy batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from advbench.data.tables import Table
from advbench.errors import InputError
from advbench.models.rewrite import Relaxation

SEARCH_LEAD = 20.0  # for `led_by`
PullBack = Callable[[np.ndarray], np.ndarray]  # from the scores' cotangent to the inputs'


class Anatomy(NamedTuple):
    """What a look inside a model reveals."""

    activations: int  # values that its convolutions and products give for one row
    blocks_gradients: bool  # it rounds, or stops gradients
    platform: str
    rows: int = 0  # that went through the model to find this out
    may_hide_softmax: bool = True


class Host:
    """Only `__call__` is required."""

    @property
    def differentiable(self) -> bool:
        return False

    @property
    def unwrapped(self) -> bool:
        """Whether it leaves out the model's final softmax."""
        return False

    @property
    def random(self) -> bool:
        """Whether it is known to be. Otherwise a repeated pass tells."""
        return False

    def __call__(self, params: Any, x: np.ndarray) -> Any:
        """What the model returns. This decides every verdict."""
        raise NotImplementedError

    def search(self, params: Any, x: np.ndarray) -> Any:
        """The outputs to guide a search by. They pick the same class, and need no features."""
        return self(params, x)

    def pull(
        self, params: Any, x: np.ndarray, relaxation: Relaxation | None, features: bool = False
    ) -> tuple[np.ndarray, PullBack]:
        """The scores and their derivative. With `features`, those follow as further columns."""
        raise NotImplementedError

    def examine(self, params: Any, x: np.ndarray) -> tuple["Host", Anatomy | None]:
        """The fastest way to call it on such inputs."""
        return self, None

    def up_to_softmax(self) -> "Host | None":
        """After `examine`: its part before a softmax that further layers follow, if it has one."""
        return None

    def decoding(self, table: Table) -> "Host | None":
        """The host that turns the codes of this table's text columns back, if it takes text."""
        return None


@dataclass(frozen=True, eq=False)
class Plain(Host):
    function: Callable[[np.ndarray], Any] = field(repr=False)

    def __call__(self, params: Any, x: np.ndarray) -> Any:
        # The copy keeps a function that edits its input from editing the attack's state.
        return self.function(np.array(x))


@dataclass(frozen=True)
class Normalised(Host):
    """Its parameters are the inner ones, a mean and a std. It also wraps a JAX function."""

    inner: Any

    @property
    def differentiable(self) -> bool:
        return self.inner.differentiable

    @property
    def unwrapped(self) -> bool:
        return self.inner.unwrapped

    def __call__(self, params: Any, x: Any, *key: Any) -> Any:
        return self.inner(params[0], self._scaled(params, x), *key)

    def search(self, params: Any, x: np.ndarray) -> Any:
        return self.inner.search(params[0], self._scaled(params, x))

    def pull(
        self, params: Any, x: np.ndarray, relaxation: Relaxation | None, features: bool = False
    ) -> tuple[np.ndarray, PullBack]:
        scores, pull_back = self.inner.pull(
            params[0], self._scaled(params, x), relaxation, features
        )
        return scores, lambda cotangent: pull_back(cotangent) / params[2]

    def examine(self, params: Any, x: np.ndarray) -> tuple[Host, Anatomy | None]:
        inner, anatomy = self.inner.examine(params[0], self._scaled(params, x))
        return Normalised(inner), anatomy

    def up_to_softmax(self) -> Host | None:
        return (inner := self.inner.up_to_softmax()) and Normalised(inner)

    def _scaled(self, params: Any, x: Any) -> Any:
        _, mean, std = params
        if {mean.size, std.size} - {1, x.shape[-1]}:
            raise InputError(
                f"The inputs have {x.shape[-1]} channel(s), but mean has {mean.size} value(s) and "
                f"std {std.size}. Give one value, or one per channel."
            )
        return (x - mean) / std


def led_by(scores: np.ndarray, predicted: np.ndarray, probabilities: bool, lead: float) -> Any:
    """Scores in which the class that the model's own rule predicts comes first.

    That class gains `lead` on the scale of logits, or more if it needs more. A large lead makes
    the scores jump where the prediction changes, but keeps their slope on both sides.
    """
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if probabilities else 0 * scores, scores])
    logits = (
        np.log(np.maximum(scores, 1e-300, dtype=float)) if probabilities else scores.astype(float)
    )
    rows = np.arange(len(scores))
    behind = logits.argmax(axis=1) != predicted
    least = logits.max(axis=1) + behind * 1e-3 * (1 + np.abs(logits.max(axis=1)))
    logits[rows, predicted] = np.maximum(logits[rows, predicted] + lead, least)
    if not probabilities:
        return logits
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
