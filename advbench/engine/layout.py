"""How many rows go through the model at once, chosen for the model and the device."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import jax

from advbench.models.host import Anatomy


class Layout(NamedTuple):
    lanes: int  # groups of slots, each driven by its own thread
    rows: int  # rows per call of the model
    forward_rows: int  # the same for an attack without gradients, which keeps no activations
    steps_per_call: int
    wave: int  # the most slots for a strategy's planned jobs, which come a few at a time
    rounding: float  # how far the search's logits may be from the final check's, relatively


def choose_layout(
    anatomy: Anatomy | None, traceable: bool, features: int, examples: int, batch_size: int | None
) -> Layout:
    """On the CPU a pass is fastest when its activations fit the cache.

    XLA shares such small operations poorly between cores, so each core gets a lane of its own. A
    convolution's gradient is many times slower inside a `lax` loop there, so a call takes one step.
    On an accelerator, dispatch is what costs: one wide lane takes several steps a call.
    """
    # Of any other model nothing is known, but that a call often costs more than a small row.
    lanes, rows, steps, rounding = 1, _power_of_two(2**18 / features, 16, 2048), 1, 1e-5
    wave = examples
    if anatomy is not None and anatomy.platform != "cpu":
        rows, rounding = _power_of_two(4e8 / anatomy.activations, 8, 1024), 5e-3
        steps = 8 if traceable else 1
    elif anatomy is not None and traceable:
        lanes, rows = cpu_lanes(), _power_of_two(1e6 / anatomy.activations, 4, 32)
    elif anatomy is not None:
        rows = _power_of_two(8e6 / anatomy.activations, 4, 512)
        wave = min(rows, 128)
    return Layout(
        min(lanes, examples), batch_size or rows, batch_size or 2 * rows, steps, wave, rounding
    )


@cache
def threads() -> ThreadPoolExecutor:
    """The threads that drive lanes."""
    return ThreadPoolExecutor(8, thread_name_prefix="advbench")


def cpu_lanes() -> int:
    return min(_cores(), 4) if platform() == "cpu" else 1


def platform() -> str:
    return jax.default_backend()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _power_of_two(value: float, least: int, most: int) -> int:
    return min(max(2 ** math.floor(math.log2(value)), least), most)
