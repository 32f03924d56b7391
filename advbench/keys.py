"""Random keys that belong to an example: a pure function of seed, id, round and step.

The keys work with `jax.random`, but their bits come from a counter run through an integer hash.
JAX's default, Threefry, takes longer to compile on the CPU than a small model does, and longer
to run. Attacks need well-mixed bits, not cryptographic ones.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

_GOLDEN = np.uint32(0x9E3779B9)


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which each input bit reaches every output bit."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = lax.mul(lax.bitwise_xor(bits, _shifted(bits, shift)), np.uint32(factor))
    return lax.bitwise_xor(bits, _shifted(bits, 16))


def _shifted(bits: Array, places: int) -> Array:
    return lax.shift_right_logical(bits, np.uint32(places))


def _hash(key: Array, counter: Array) -> Array:
    return _mix(_mix(counter * _GOLDEN + key[0]) ^ key[1])


def _counter(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _fold_in(key: Array, data: Any) -> Array:
    # Complemented, so that no key is made from the counters that `_bits` and `_split` use.
    return _hash(key, ~(jnp.asarray(data, np.uint32) * np.uint32(2) + _counter((2,))))


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    return _hash(key, _counter((*shape, 2)) + np.uint32(2**31))


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    if width == 64:
        return lax.bitcast_convert_type(_hash(key, _counter((*shape, 2))), np.uint64)
    return _hash(key, _counter(shape)).astype(f"uint{width}")


_HASHED: Any = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, np.uint32), seed),
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="advbench",
)


def example_seeds(seed: int, ids: np.ndarray) -> np.ndarray:
    """Two well-mixed words per example, `[examples, 2]`, from which all its keys derive."""
    words = [np.random.SeedSequence([seed, int(id)]).generate_state(2) for id in ids]
    return np.array(words, np.uint32).reshape(len(ids), 2)


def key_at(seed: Array, round: Array | int, step: Array | int) -> Array:
    """The key of one example, given its two words, at one step of one round."""
    offset = jnp.stack([jnp.asarray(round, np.uint32), jnp.asarray(step, np.uint32)])
    return jax.random.wrap_key_data(seed + offset * np.uint32(0x2C1B3C6D), impl=_HASHED)
