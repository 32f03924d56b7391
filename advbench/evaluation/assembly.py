"""Makes one model of several: an ensemble, or a classifier with networks that feed detectors."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from advbench.data import Inputs
from advbench.data.inputs import evenly
from advbench.engine import Engine
from advbench.errors import InputError
from advbench.models import Model
from advbench.models.ensemble import Ensemble
from advbench.models.host import Anatomy
from advbench.models.model import Function
from advbench.models.watched import Watched
from advbench.models.wrapped import wrapped
from advbench.threat import Threat

_TRIED = 16  # examples that show what each part's outputs are


def joined(models: list[Model], threat: Threat, inputs: Inputs) -> Model:
    """The ensemble reads its inputs, and names its classes, as the first member does."""
    if len(models) == 1:
        return models[0]
    engines = [_settled(model, threat, inputs)[0] for model in models]
    names = next((model.class_names for model in models if model.class_names), None)
    for model, engine in zip(models, engines, strict=True):
        if engine.classes != engines[0].classes or model.class_names not in (None, names):
            raise InputError(
                f"The classes of {model.name} differ from the other members'. An ensemble needs "
                "the same classes in the same order."
            )
    ensemble = Ensemble(tuple(engine.function for engine in engines), _anatomy(engines))
    return replace(
        models[0],
        function=Function(ensemble, ensemble.traceable, "logits"),
        params=tuple(engine.params for engine in engines),
        name=f"ensemble of {', '.join(model.name for model in models)}",
        class_names=names,
        members=len(models),
        signals=(),
        training=None,
        notes=tuple(note for model in models for note in model.notes),
    )


def watched(
    model: Model, encoder: Model | None, watchers: list[Model], threat: Threat, inputs: Inputs
) -> Model:
    """The encoder's features replace the model's own, and each watcher adds its score."""
    if encoder is None and not watchers:
        return model
    if any(one.classifies for one in watchers) or len({one.signals for one in watchers}) < len(
        watchers
    ):
        raise InputError("Give as watchers at most one trained autoencoder, vae and flow.")
    sides = [*([] if encoder is None else [_rescaled(encoder, inputs.shape)]), *watchers]
    engines, widths = zip(*(_settled(one, threat, inputs) for one in (model, *sides)), strict=True)
    kept = [
        (one.function.columns, one.function.columns + width)
        for one, width in zip(engines, widths, strict=True)
    ]
    kept[len(kept) - len(watchers) :] = [(0, 1)] * len(watchers)
    if encoder is not None:
        if not widths[1]:
            raise InputError(f"The encoder {encoder.name} gives no features. Choose another.")
        note = f"The detectors read the features of {encoder.name}."
        model, kept[0] = replace(model, members=1, signals=(), notes=(*model.notes, note)), (0, 0)
    whole = Watched(tuple(one.function for one in engines), tuple(kept), _anatomy(engines))
    return replace(
        model,
        function=Function(whole, whole.traceable, engines[0].function.outputs),
        params=tuple(one.params for one in engines),
        signals=(*model.signals, *(name for one in watchers for name in one.signals)),
    )


def _settled(model: Model, threat: Threat, inputs: Inputs) -> tuple[Engine, int]:
    """Also gives the number of its features."""
    ids = evenly(len(inputs), _TRIED)
    engine = Engine(model, threat, inputs.shape, len(ids))
    features = engine.first_pass(inputs.read(ids), ids).features
    if engine.outputs == "labels" or engine.draws > 1:
        raise InputError(
            f"{model.name} is random or gives only labels. Models that are joined need fixed "
            "scores: leave this one out."
        )
    return engine, 0 if features is None else features.shape[1]


def _anatomy(engines: Any) -> Anatomy | None:
    found = [engine.anatomy for engine in engines]
    if None in found:
        return None
    blocks = any(one.blocks_gradients for one in found)
    return Anatomy(sum(one.activations for one in found), blocks, found[0].platform)


@dataclass(frozen=True)
class _Rescale:
    shape: tuple[int, ...]

    def __call__(self, x: Array, key: None) -> Array:
        scaled = jax.image.resize(x, (*self.shape[:2], x.shape[2]), "cubic").clip(0, 1)
        return jnp.broadcast_to(scaled, self.shape)


def _rescaled(encoder: Model, shape: tuple[int, ...]) -> Model:
    """An encoder of images gets them at its own size."""
    framing = encoder.framing.shaped(encoder.input_shape)
    if len(shape) != 3 or framing.size is None:
        return encoder
    change = _Rescale((*framing.size, framing.channels or shape[2]))
    return replace(encoder, function=wrapped(encoder.function, change), input_shape=None)
