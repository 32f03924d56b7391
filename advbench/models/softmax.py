"""Reads the logits of a JAX model from before a softmax or a final sigmoid.

A saturated softmax returns exact zeros, whose logarithms carry no gradient and no score.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from advbench.models.rewrite import inlined

Forward = Callable[[Array], tuple[Array, Any]]  # to scores and features


def before_softmax(forward: Forward, x: Array) -> tuple[Array, Any] | None:
    """`forward(x)` with logits in place of its probabilities, or None if it does not end so."""
    traced = inlined(forward, x)
    scores, *features = traced.jaxpr.outvars
    logits = _source(traced.jaxpr, scores)
    if logits is None:
        return None
    outputs = jax.core.eval_jaxpr(
        traced.jaxpr.replace(outvars=[logits, *features]), traced.consts, x
    )
    return outputs[0].reshape(scores.aval.shape), outputs[1] if features else None


def before_inner_softmax(forward: Forward, x: Array, skipped: int) -> Array | None:
    """The input of the last softmax that is shaped like the scores, after `skipped` ones."""
    traced = inlined(forward, x)
    jaxpr = traced.jaxpr
    found = [
        logits
        for operation in jaxpr.eqns
        if operation.primitive.name in ("div", "custom_jvp_call")
        and operation.outvars[0].aval.shape == jaxpr.outvars[0].aval.shape
        and (logits := _source(jaxpr, operation.outvars[0])) is not None
    ]
    if len(found) <= skipped:
        return None
    return jax.core.eval_jaxpr(jaxpr.replace(outvars=[found[-1 - skipped]]), traced.consts, x)[0]


def _source(jaxpr: Any, scores: Any) -> Any:
    makers = {id(output): operation for operation in jaxpr.eqns for output in operation.outvars}

    def inputs(value: Any, name: str) -> Any:
        """What `value` was made from, if the operation `name` made it."""
        maker = makers.get(id(value))
        return maker.invars if maker is not None and maker.primitive.name == name else (None, None)

    if scores.aval.shape[1:] == (1,):
        while (flat := inputs(scores, "reshape")[0]) is not None:
            scores = flat
        return inputs(scores, "logistic")[0]
    if (wrapped := inputs(scores, "custom_jvp_call")[-1]) is not None:
        body = makers[id(scores)].params["call_jaxpr"].jaxpr
        return wrapped if _source(body, body.outvars[0]) is body.invars[-1] else None
    if (logarithms := inputs(scores, "exp")[0]) is not None:
        return logarithms
    powers, total = inputs(scores, "div")
    total = inputs(total, "broadcast_in_dim")[0]
    summed = inputs(total, "reduce_sum")[0]
    if summed is None or summed is not powers or tuple(makers[id(total)].params["axes"]) != (1,):
        return None
    shifted = inputs(powers, "exp")[0]
    logits, shift = inputs(shifted, "sub")
    return logits if logits is not None and shift.aval.shape[1:] == (1,) else shifted
