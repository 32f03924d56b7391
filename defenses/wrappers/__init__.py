"""Defences that go in front of any model."""

from dataclasses import replace
from typing import Any

from advbench.data import Inputs
from advbench.defenses.wrappers.base import WRAPPERS, Wrapper
from advbench.defenses.wrappers.bit_depth import BitDepth
from advbench.defenses.wrappers.jpeg import JPEG
from advbench.defenses.wrappers.median import Median
from advbench.defenses.wrappers.resize import Resize
from advbench.defenses.wrappers.smooth import Smooth
from advbench.errors import InputError, listed
from advbench.models import Model
from advbench.models.wrapped import Wrapped, wrapped
from advbench.strategies.choosing import parse_named

__all__ = ["JPEG", "WRAPPERS", "BitDepth", "Median", "Resize", "Smooth", "Wrapper"]

_VOTES = (
    "Every figure is of the smoothed model, whose confidence is a softmax over shares of votes. "
    "Its scale is arbitrary."
)


def choose_wrappers(given: Any) -> list[Wrapper]:
    chosen = [
        parse_named(one, "defence", WRAPPERS) if isinstance(one, str) else one
        for one in listed(given)
    ]
    if not all(isinstance(one, Wrapper) for one in chosen):
        raise InputError(f'Give a defence as a name or an instance, such as "jpeg", not {given!r}.')
    if any(isinstance(one, Smooth) for one in chosen[1:]):
        raise InputError("Smoothing must meet the input first, and once. Put it first.")
    return chosen


def require_images(inputs: Inputs) -> None:
    if len(inputs.shape) != 3 or not inputs.holds_pixels:
        raise InputError("These wrappers are for images with channels, in [0, 1]. Leave them out.")


def defended(model: Model, wrappers: list[Wrapper], seed: int) -> Model:
    """The model behind the wrappers, which meet an input in this order."""
    function = model.function
    for number, wrapper in enumerate(reversed(wrappers)):
        function = wrapped(function, wrapper, wrapper.random, [seed, number])
    votes = any(isinstance(one, Smooth) for one in wrappers)
    names = (getattr(one, "name", type(one).__name__.lower()) for one in wrappers)
    return replace(
        model,
        function=replace(function, votes=votes),
        name=" + ".join((model.name, *names)),
        notes=model.notes + (_VOTES,) * votes,
    )


def smoothing_of(model: Model) -> Smooth | None:
    apply = model.function.apply
    return apply.change if isinstance(apply, Wrapped) and isinstance(apply.change, Smooth) else None
