"""Calls JAX functions from a host, which may bring any number of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbench.models.host import Host, PullBack
from advbench.models.model import Function
from advbench.models.rewrite import Relaxation, rewritten

Pure = Callable[[Any, Any, Any], Any]  # of something hashable, weights, and a tree of rows


def call(function: Pure, static: Any, params: Any, rows: Any) -> Any:
    return _padded(partial(_forward, function, static, params), rows)


def pull_back(function: Pure, static: Any, params: Any, rows: Any, cotangent: Any) -> Any:
    """The cotangents of `rows`."""
    return _padded(partial(_backward, function, static, params), (rows, cotangent))


@dataclass(frozen=True)
class Compiled(Host):
    function: Function

    @property
    def differentiable(self) -> bool:
        return True

    def __call__(self, params: Any, x: np.ndarray) -> Any:
        return call(Function.raw, self.function, params, x)

    def pull(
        self, params: Any, x: np.ndarray, relaxation: Relaxation | None, features: bool = False
    ) -> tuple[np.ndarray, PullBack]:
        given = _columns, (self.function, features), params, (x, relaxation)
        return call(*given), lambda cotangent: pull_back(*given, cotangent)[0]


def hosted(function: Function) -> Function:
    """The same settled function, for the host to call."""
    if not function.traceable:
        return function
    return replace(function, apply=Compiled(function), traceable=False)


def _columns(static: tuple[Function, bool], params: Any, rows: Any) -> Any:
    def forward(x: Any) -> Any:
        scores, features = static[0].raw(params, x)
        return jnp.hstack([scores, features]) if static[1] and features is not None else scores

    return rewritten(forward, *rows)


@partial(jax.jit, static_argnums=(0, 1))
def _forward(function: Pure, static: Any, params: Any, rows: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return function(static, params, rows)


@partial(jax.jit, static_argnums=(0, 1))
def _backward(function: Pure, static: Any, params: Any, both: Any) -> Any:
    rows, cotangent = both
    found = jax.vjp(partial(function, static, params), rows)[1](cotangent)[0]
    return jax.tree.map(
        lambda leaf, row: row if leaf.dtype == jax.dtypes.float0 else leaf, found, rows
    )


def _padded(function: Callable[[Any], Any], rows: Any) -> Any:
    """Padding to a power of two spares compilations."""
    count = len(jax.tree.leaves(rows)[0])
    index = np.arange(1 << (count - 1).bit_length()) % count
    result = function(jax.tree.map(lambda leaf: leaf[index], rows))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], result)
