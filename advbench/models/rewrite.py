"""Runs a JAX model with faster forms or other backward rules for some of its operations.

The model is traced and replayed, operation by operation. Forward values stay the same, up to
rounding. Loops, branches and the model's own custom derivatives are replayed untouched.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal, jaxprs_in_params

from advbench.models.faster import faster_form

# These pass no gradient, though their output follows their input.
BLOCKERS = ("round", "floor", "ceil", "stop_gradient")


class Relaxation(NamedTuple):
    """How to smooth the backward pass. The engine gathers one value of each per row."""

    softness: Any  # width of a ReLU's slope, relative to the mean size of its inputs; 0 is exact
    through: Any  # the slope given to rounding and to `stop_gradient`; 0 is exact


def rewritten(function: Callable[[Array], Array], x: Array, relaxation: Relaxation | None) -> Array:
    """`function(x)`, with faster forms of some operations, and relaxed if that is asked for."""
    traced = jax.make_jaxpr(function)(x)
    if relaxation is None and not any(map(faster_form, operations(traced.jaxpr))):
        return jax.core.eval_jaxpr(traced.jaxpr, traced.consts, x)[0]
    return _replay(traced, [x], relaxation)[0]


def inlined(function: Callable[[Array], Any], x: Array) -> Any:
    """The trace of `function(x)`, with the bodies of jitted functions written out."""
    traced = jax.make_jaxpr(function)(x)
    return jax.make_jaxpr(lambda x: _replay(traced, [x], None))(x)


def operations(jaxpr: Any) -> Iterator[Any]:
    """Every operation of a traced function, nested ones included."""
    for operation in jaxpr.eqns:
        yield operation
        for inner in jaxprs_in_params(operation.params):
            yield from operations(inner)


def _replay(traced: Any, arguments: Sequence[Any], relaxation: Relaxation | None) -> list[Any]:
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for operation in jaxpr.eqns:
        results = _apply(operation, [read(atom) for atom in operation.invars], relaxation)
        values.update(zip(operation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(operation: Any, inputs: list[Any], relaxation: Relaxation | None) -> list[Any]:
    primitive, params = operation.primitive, operation.params
    if primitive.name == "jit":
        return _replay(params["jaxpr"], inputs, relaxation)
    if faster := faster_form(operation):
        return [faster(*inputs)]
    if relaxation is not None and _is_relu(operation):
        x = max(inputs, key=np.ndim)
        if _has_rows(x, relaxation):
            sizes = jnp.abs(lax.stop_gradient(x)).mean(tuple(range(1, x.ndim)))
            return [_soft_relu(x, _per_row(1 / (relaxation.softness * sizes + 1e-20), x))]
    with operation.ctx.manager:
        result = primitive.bind(*inputs, **primitive.get_bind_params(params))
    if relaxation is not None and primitive.name in BLOCKERS and _has_rows(result, relaxation):
        return [_straight_through(result, inputs[0], _per_row(relaxation.through, result))]
    return result if primitive.multiple_results else [result]


def _has_rows(x: Any, relaxation: Relaxation) -> bool:
    batched = np.ndim(x) > 1 and x.shape[0] == len(relaxation.softness)
    return batched and jnp.issubdtype(x.dtype, jnp.floating)


def _per_row(values: Array, like: Array) -> Array:
    return lax.expand_dims(values.astype(like.dtype), range(1, like.ndim))


def _is_relu(operation: Any) -> bool:
    if operation.primitive.name == "custom_jvp_call":
        body: Any = operations(operation.params["call_jaxpr"].jaxpr)
        body = [inner for inner in body if inner.primitive.name != "jit"]
        return len(operation.invars) == len(body) == 1 and _is_relu(body[0])
    return operation.primitive.name == "max" and any(
        isinstance(atom, Literal) and np.ndim(atom.val) == 0 and atom.val == 0
        for atom in operation.invars
    )


@jax.custom_vjp
def _soft_relu(x: Array, sharpness: Array) -> Array:
    """A ReLU whose slope rises smoothly from 0 to 1, so units that are nearly on have a say."""
    return jnp.maximum(x, 0)


def _soft_relu_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
    scaled = saved[0] * saved[1]
    return cotangent * (0.5 + 0.5 * scaled / (1 + jnp.abs(scaled))), None


_soft_relu.defvjp(lambda x, sharpness: (jnp.maximum(x, 0), (x, sharpness)), _soft_relu_backward)


@jax.custom_vjp
def _straight_through(result: Array, x: Array, slope: Array) -> Array:
    return result


_straight_through.defvjp(
    lambda result, x, slope: (result, slope),
    lambda slope, cotangent: (None, cotangent * slope, None),
)
