"""Any model behind a JAX function of each input."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from advbench.models import bridge
from advbench.models.host import Anatomy, Host, PullBack
from advbench.models.model import Function
from advbench.models.rewrite import Relaxation


@dataclass(frozen=True)
class Wrapped(Host):
    """`change(x, key)` takes one input. The engine gives a host no keys, so it has `generator`."""

    change: Any
    inner: Any
    inner_keyed: bool
    traceable: bool
    generator: np.random.Generator | None = field(default=None, repr=False)

    @property
    def differentiable(self) -> bool:
        return self.inner.differentiable

    @property
    def unwrapped(self) -> bool:
        return self.inner.unwrapped

    @property
    def random(self) -> bool:
        return self.generator is not None or self.inner.random

    def __call__(self, params: Any, x: Any, key: Any = None) -> Any:
        if not self.traceable:
            return self.inner(params, bridge.call(*self._given(x)))
        ours, theirs = (None, None) if key is None else jax.random.split(key)
        x = jax.vmap(self.change, (0, None))(x, ours)  # A random model gets one row per key.
        return self.inner(params, x, *[theirs] * self.inner_keyed)

    def search(self, params: Any, x: np.ndarray) -> Any:
        return self.inner.search(params, bridge.call(*self._given(x)))

    def pull(
        self, params: Any, x: np.ndarray, relaxation: Relaxation | None, features: bool = False
    ) -> tuple[np.ndarray, PullBack]:
        given = self._given(x)
        scores, back = self.inner.pull(params, bridge.call(*given), relaxation, features)
        return scores, lambda cotangent: bridge.pull_back(*given, back(cotangent))[0]

    def examine(self, params: Any, x: np.ndarray) -> tuple[Host, Anatomy | None]:
        inner, anatomy = self.inner.examine(params, bridge.call(*self._given(x)))
        return replace(self, inner=inner), anatomy

    def up_to_softmax(self) -> Host | None:
        return (inner := self.inner.up_to_softmax()) and replace(self, inner=inner)

    def _given(self, x: np.ndarray) -> tuple[Any, Any, None, Any]:
        words = self.generator and self.generator.integers(2**32, size=(len(x), 2), dtype=np.uint32)
        return _changed, self.change, None, (x, words)


def wrapped(function: Function, change: Any, random: bool = False, seed: Any = 0) -> Function:
    generator = np.random.default_rng(seed) if random and not function.traceable else None
    apply = Wrapped(change, function.apply, function.keyed, function.traceable, generator)
    return replace(function, apply=apply, keyed=function.keyed or (random and function.traceable))


def _changed(change: Any, params: None, rows: Any) -> Any:
    x, words = rows
    keys = None if words is None else jax.random.wrap_key_data(words, impl="threefry2x32")
    return jax.vmap(change)(x, keys)
