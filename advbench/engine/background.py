"""Compiles in the background, once for each set of shapes."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import jax

from advbench.engine.layout import platform


def compiled(
    method: Callable[..., Any], static: Any, *arguments: Any, in_place: bool = False
) -> Callable[..., Any]:
    """`method(static, *arguments)`, compiled in the background for arguments of these shapes.

    With `in_place`, the result takes over the memory of the first argument.
    """
    leaves, structure = jax.tree.flatten(arguments)
    future = _compile(method, static, structure, tuple(map(shape_of, leaves)), in_place)
    return lambda *arguments: future.result()(*arguments)


def shape_of(leaf: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


@lru_cache(maxsize=256)
def _compile(method: Any, static: Any, structure: Any, shapes: Any, in_place: bool) -> Future[Any]:
    jitted = jax.jit(partial(method, static), donate_argnums=(0,) if in_place else ())
    lowered = jitted.lower(*jax.tree.unflatten(structure, shapes))
    return _compilers().submit(lowered.compile, _options())


@cache
def _compilers() -> ThreadPoolExecutor:
    """Apart from the lanes' threads, which wait for these."""
    return ThreadPoolExecutor(4, thread_name_prefix="advbench-compile")


@cache
def _options() -> dict[str, Any]:
    # The heavy operations are library calls, so LLVM's top level only slows compilation.
    return {"xla_backend_optimization_level": 1} if platform() == "cpu" else {}
